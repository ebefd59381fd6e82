"""What is particular to `threshold` and `siamese`."""

import runpy
from functools import partial
from pathlib import Path

import pytest
import torch

from dmlbench.errors import InputError
from dmlbench.losses import create
from tests.losses import literal
from tests.losses.dlib_values import CASES
from tests.losses.support import assert_same, clustered, outputs

pytestmark = pytest.mark.usefixtures("route")


@pytest.mark.parametrize(("rows", "labels", "value", "gradient"), CASES)
def test_threshold_equals_dlib(rows, labels, value, gradient):
    ours, of_rows = outputs(create("threshold"), torch.tensor(rows), torch.tensor(labels))
    assert ours.item() == pytest.approx(value, abs=1e-4)
    torch.testing.assert_close(of_rows / 2, torch.tensor(gradient), rtol=0, atol=1e-4)


def test_dlibs_example_gets_every_pair_right(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dlib_pairs.py"))
    assert capsys.readouterr().out.startswith("28 of 28")


def test_equally_near_negatives_are_taken_by_index():
    x, labels = torch.eye(6, dtype=torch.float64) / 4, torch.tensor([0, 1, 2, 0, 3, 1])
    assert_same(outputs(create("threshold"), x, labels), outputs(literal.threshold, x, labels))


@pytest.mark.parametrize("count", [0, 1, 300])
def test_listed_pairs_match_the_definition(count):
    """The longest list repeats pairs, has them in both orders, and pairs rows with themselves."""
    x, labels = clustered()
    pairs = torch.randint(len(x), (count, 2), generator=torch.Generator().manual_seed(0))
    ours, theirs = partial(create("siamese", margin=4), pairs=pairs), partial(literal.siamese, margin=4, pairs=pairs)
    assert_same(outputs(ours, x, labels), outputs(theirs, x, labels))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([[0, 1]], "is a list"),
        (torch.tensor([0, 1]), r"shape \(2,\)"),
        (torch.tensor([[0.0, 1.0]]), "torch.float32"),
        (torch.tensor([[0, 20]]), "names row 20"),
        (torch.tensor([[-1, 2]]), "names row -1"),
    ],
)
def test_bad_pairs_are_named(pairs, message):
    with pytest.raises(InputError, match=message):
        create("siamese")(*clustered(), pairs=pairs)
