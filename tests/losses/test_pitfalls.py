"""Small inputs on which other implementations have gone wrong, with the right values."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dmlbench.errors import InputError
from dmlbench.losses import create
from dmlbench.losses.ot_contrastive import LEAST_ENTROPY
from dmlbench.losses.transport import costliest_entropic_plan
from tests.losses.support import Variant, assert_same, clustered, outputs

PROXY_LOSSES = pytest.mark.parametrize("name", ["proxy_histogram", "proxy_contrastive", "proxy_anchor", "arcface"])
IDENTITY = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]


def run(name, rows, labels, **arguments):
    return Variant(name, arguments).run(torch.tensor(rows, dtype=torch.float32), torch.tensor(labels))


def test_zero_distance(variant, route):
    parts = run(variant.name, [[1, 0], [1, 0], [0, 1]], [0, 0, 1], **variant.arguments)
    assert all(part.isfinite().all() for part in parts)


@pytest.mark.parametrize("dim", [3, 500, 2048, 5000])
@pytest.mark.parametrize("rows", [3, 67])
def test_rounding_does_not_part_equal_rows(route, rows, dim):
    generator = torch.Generator().manual_seed(0)
    for row in torch.ones(dim), *torch.randn(8, dim, generator=generator):
        assert create("contrastive")(row.repeat(rows, 1), torch.zeros(rows, dtype=torch.int64)) == 0


@pytest.mark.parametrize(("labels", "expected"), [([0, 0, 1], 0), ([0, 1, 0], 1)])
def test_histogram_at_the_ends(route, labels, expected):
    assert run("histogram", [[1, 0], [1, 0], [-1, 0]], labels)[0] == expected


def test_histogram_on_a_node(route):
    assert run("histogram", IDENTITY, [0, 0, 1], bins=4)[0] == 1


def test_histogram_counts_negatives_between_classes_of_one(route):
    # Of the five negative pairs, only that of the two lone rows is as similar as the positive pair.
    value, _ = run("histogram", [[1, 0], [1, 0], [0, 1], [0, 1]], [0, 0, 1, 2], bins=4)
    assert value.item() == pytest.approx(1 / 5)


@pytest.mark.parametrize("labels", [[0, 1, 2], [0, 0, 0]])
@pytest.mark.parametrize(
    "variant",
    [Variant("histogram"), Variant("structured")]
    + [Variant("triplet", {"mining": mining, "margin": 3}) for mining in ("all", "hard", "semihard")],
    ids=str,
)
def test_mean_of_nothing_is_zero(route, variant, labels):
    value, gradient = run(variant.name, IDENTITY, labels, **variant.arguments)
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize(("labels", "expected"), [([0, 1, 2], 2 - math.sqrt(2)), ([0, 0, 0], math.sqrt(2))])
def test_contrastive_keeps_the_term_that_exists(route, labels, expected):
    assert run("contrastive", IDENTITY, labels, neg_margin=2)[0].item() == pytest.approx(expected)


def test_arcface_on_and_opposite_its_proxy(route):
    loss = create("arcface", num_classes=2, dim=2, margin=60, scale=2)
    loss.proxies.data = torch.eye(2)
    for sign, own in (1, 0.5), (-1, -1 - math.pi / 3 * math.sin(math.pi / 3)):
        value, *gradients = outputs(loss, torch.tensor([[sign, 0.0]]), torch.tensor([0]), loss.proxies)
        assert value.item() == pytest.approx(math.log(1 + math.exp(-2 * own)))
        assert all(gradient.abs().max() < 2 for gradient in gradients)


def test_supcon_counts_a_row_whose_term_rounds_to_zero(route):
    # The first two rows have a term of e^-100; the last two have three equal logits each.
    rows = [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert run("supcon", rows, [0, 0, 1, 1], temperature=0.01)[0].item() == pytest.approx(2 * math.log(3) / 4)


def test_multi_similarity_counts_a_single_mined_triplet(route):
    value, _ = run("multi_similarity", [[1, 0], [0, 1], [1, -1]], [0, 0, 1], alpha=1, beta=1, base=0, epsilon=0.1)
    assert value.item() == pytest.approx((math.log(2) + math.log(1 + math.exp(0.5**0.5))) / 3)


@pytest.mark.parametrize("extreme", [1e-6, 1e6])
@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("multi_similarity", "alpha"),
        ("multi_similarity", "beta"),
        ("supcon", "temperature"),
        ("proxy_anchor", "alpha"),
        ("arcface", "scale"),
    ],
)
def test_exponentials_do_not_overflow(route, name, key, extreme):
    variant, batch = Variant(name, {key: extreme}), clustered((5, 1, 7), dtype=torch.float32)
    value, *gradients = variant.run(*batch)
    assert value.item() == pytest.approx(variant.run_literal(*batch)[0].item(), rel=1e-5)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_labels_are_not_cast_to_float(route):
    assert run("contrastive", [[1, 0], [0, 1]], [2**24, 2**24 + 1])[0] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("entropy", [1e-6, 0.001, 0.01])
def test_sinkhorn_does_not_underflow(entropy, dtype):
    plan = costliest_entropic_plan(np.array([[1, 2], [2, 1]], dtype), entropy)
    np.testing.assert_allclose(plan, [[0, 0.5], [0.5, 0]], atol=1e-6)


def test_the_least_entropy_still_gives_a_transport_plan():
    plan = costliest_entropic_plan(np.random.default_rng(0).uniform(0, 2, (64, 64)), LEAST_ENTROPY)
    np.testing.assert_allclose([plan.sum(0), plan.sum(1)], 1 / 64, rtol=0.02)


@PROXY_LOSSES
def test_proxies_train_and_are_restored(name, tmp_path):
    x, labels = clustered(dtype=torch.float32)
    loss = Variant(name).create(x)
    start, before = loss.proxies.detach().clone(), loss(x, labels)
    before.backward()
    torch.optim.SGD(loss.parameters(), lr=0.1).step()
    assert not torch.equal(loss.proxies, start)
    assert loss(x, labels) < before

    torch.save(loss.state_dict(), tmp_path / "loss.pt")
    resumed = Variant(name).create(x)
    resumed.load_state_dict(torch.load(tmp_path / "loss.pt"))
    assert resumed(x, labels) == loss(x, labels)


@PROXY_LOSSES
@pytest.mark.parametrize("label", [1000, 2, -1])
def test_label_outside_the_proxies(name, label):
    with pytest.raises(InputError, match=f"Label {label} is outside the 2 proxies"):
        create(name, num_classes=2, dim=3)(torch.eye(3), torch.tensor([0, label, 1]))


@PROXY_LOSSES
def test_nan_in_an_unused_proxy_comes_out(route, name):
    x, labels = clustered()
    loss = Variant(name).create(x)
    loss.proxies.data[-1, 0] = torch.nan
    assert loss(x, labels).isnan()


@PROXY_LOSSES
def test_frozen_proxies_of_another_precision(route, name):
    x, labels = clustered()
    loss = Variant(name).create(x.float()).requires_grad_(False)
    assert_same(outputs(loss, x, labels), Variant(name).run_literal(x, labels)[:2])


MEMORY_SCRIPT = """
import resource
import torch
from tests.losses.support import VARIANTS, Variant, clustered

def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

start = peak_mib()
Variant("triplet").run(*clustered((650, 650), dtype=torch.float32))
print(peak_mib() - start)
for variant in VARIANTS:
    variant.run(*clustered((4,) * 1024, 32, dtype=torch.float32), classes=11318)
print(peak_mib() - start)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_memory_is_quadratic():
    # A shell forks, so that the script's peak does not start from this process's own.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", MEMORY_SCRIPT]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[2])
    triplets, every_loss = map(float, done.stdout.split())
    # 1,300 rows in two classes have 548 million triplets.
    assert 0 < triplets < 150
    assert 64 < every_loss < 1024
