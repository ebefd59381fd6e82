"""Values and gradients against literal definitions, PML and POT."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch_metric_learning import losses as pml
from pytorch_metric_learning import miners

from dmlbench.losses import create
from tests.losses import literal
from tests.losses.support import Variant, assert_same, clustered, outputs

pytestmark = pytest.mark.usefixtures("route")


@settings(max_examples=12)
@given(sizes=st.lists(st.integers(1, 7), min_size=1, max_size=6), dim=st.integers(2, 9), seed=st.integers(0, 99))
def test_ragged_batches_match_the_definition(variant, sizes, dim, seed):
    x, labels = clustered(sizes, dim, seed)
    assert_same(variant.run(x, labels), variant.run_literal(x, labels), 1e-7)


def test_float32_matches_the_definition(variant):
    x, labels = clustered((5, 1, 9, 2, 4, 4, 6), dim=8, dtype=torch.float32)
    expected = variant.run_literal(x, labels)
    assert all(part.abs().max() > 0 for part in expected)
    assert_same(variant.run(x, labels), expected, 5e-5)


def test_one_large_class_matches_the_definition(variant):
    x, labels = clustered((135, 3, 1), spread=0.3 if variant.name == "structured" else 1)
    assert_same(variant.run(x, labels), variant.run_literal(x, labels), 1e-7)


def test_wide_float32_rows_match_the_definition(variant):
    """Large enough for the products to go through oneDNN."""
    x, labels = clustered((5, 7, 4, 6, 9, 2), dtype=torch.float32)
    x = x @ torch.randn(6, 3001, generator=torch.Generator().manual_seed(1))
    assert_same(variant.run(x, labels), variant.run_literal(x, labels), 2e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "variant",
    [
        Variant("contrastive"),
        Variant("triplet", {"margin": 0}),
        Variant("triplet", {"margin": 1}),
        Variant("triplet", {"mining": "hard"}),
        Variant("triplet", {"mining": "semihard", "margin": 0}),
        Variant("triplet", {"mining": "semihard", "margin": 1}),
        Variant("structured"),
        Variant("structured", {"weighting": "uniform"}),
    ],
    ids=str,
)
def test_exact_ties_match_the_definition(variant, dtype):
    """Corners of a 4-cube have similarities that are exact multiples of a half, so ties abound."""
    generator = torch.Generator().manual_seed(0)
    x = (torch.randint(2, (30, 4), generator=generator) - 0.5).to(dtype)
    labels = torch.randint(6, (30,), generator=generator)
    assert_same(variant.run(x, labels), variant.run_literal(x, labels), 2e-5)


def mined(miner, margin):
    return lambda x, labels: pml.TripletMarginLoss(margin)(x, labels, miner(x, labels))


PEERS = [
    (Variant("contrastive"), pml.ContrastiveLoss()),
    (Variant("contrastive", {"pos_margin": 0.6, "neg_margin": 1.2}), pml.ContrastiveLoss(0.6, 1.2)),
    (Variant("triplet"), pml.TripletMarginLoss(0.1)),
    (Variant("triplet", {"mining": "hard"}), mined(miners.BatchHardMiner(), 0.1)),
    (Variant("triplet", {"mining": "semihard"}), mined(miners.TripletMarginMiner(0.1, "semihard"), 0.1)),
    (Variant("histogram"), pml.HistogramLoss(100)),
    (Variant("histogram", {"bins": 7}), pml.HistogramLoss(7)),
]


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("sizes", [(4,) * 8, (2, 9, 1, 5, 3)])
@pytest.mark.parametrize(("variant", "peer"), PEERS, ids=[str(variant) for variant, _ in PEERS])
def test_equals_pml(variant, peer, sizes):
    x, labels = clustered(sizes)
    # PML places the histogram's nodes in float32, whatever the input.
    tolerance = 2e-6 if variant.name == "histogram" else 1e-9
    assert_same(variant.run(x, labels), outputs(peer, x, labels), tolerance)


@pytest.mark.parametrize("entropy", [0.002, 0.011, 0.05])
def test_entropic_plan_is_the_log_domain_plan_of_pot(entropy):
    x, labels = clustered((3, 4, 2, 3))
    expected = outputs(lambda x, y: literal.ot_contrastive(x, y, entropy=entropy), x, labels)
    assert_same(outputs(create("ot_contrastive", entropy=entropy), x, labels), expected, 1e-7)
