"""The array operations that are more than one library call, against brute force."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from dmlbench.losses.arrays import NumpyArrays, TorchArrays

pytestmark = pytest.mark.parametrize(
    "xp",
    [
        NumpyArrays(torch.float32),
        NumpyArrays(torch.float64),
        TorchArrays(torch.float32, torch.device("cpu")),
    ],
    ids=["numpy32", "numpy64", "torch32"],
)


def given_to(xp, array):
    return xp.floats(xp.from_host(array.copy()))


@given(columns=st.integers(1, 400), intervals=st.integers(1, 160), levels=st.integers(1, 40), bounded=st.booleans())
@example(columns=4500, intervals=3, levels=1, bounded=False)
@example(columns=2041, intervals=3, levels=9, bounded=True)
@example(columns=9, intervals=127, levels=1, bounded=False)
@example(columns=500, intervals=40, levels=9, bounded=True)
@example(columns=9, intervals=300, levels=1, bounded=False)
def test_count_within(xp, columns, intervals, levels, bounded):
    random = np.random.default_rng(columns)
    values = random.integers(levels, size=(5, columns)) / 8
    low = random.integers(levels, size=(intervals, 5)) / 8 * bounded
    high = low + random.integers(levels + 1, size=low.shape) / 8
    inside = (low[:, :, None] <= values) & (values < high[:, :, None])
    per_value, per_interval = xp.count_within(
        given_to(xp, values), given_to(xp, low) if bounded else None, given_to(xp, high)
    )
    np.testing.assert_array_equal(xp.to_host(per_value), inside.sum(0))
    np.testing.assert_array_equal(xp.to_host(per_interval), inside.sum(2))


def test_choose_never_picks_a_column_without_weight(xp):
    weights = np.tile([0, 0.25, 0, 0.75, 0.5, 0], (5, 1))
    uniform = np.array([0, 0.16, 0.17, 0.67, 1 - 2**-24], np.float32)
    assert xp.choose(given_to(xp, weights), xp.from_host(uniform)).tolist() == [1, 1, 3, 4, 4]


def test_argsort_breaks_ties_by_index(xp):
    values = np.random.default_rng(0).integers(9, size=(4, 700)) / 7
    expected = [sorted(range(700), key=row.__getitem__) for row in values]
    assert xp.argsort_rows(given_to(xp, values)).tolist() == expected


@pytest.mark.parametrize("crowded", [False, True])
def test_bin_totals(xp, crowded):
    random = np.random.default_rng(0)
    bins, shares = random.integers(5, size=(256, 256)), random.random((256, 256), np.float32)
    if crowded:
        bins[:], shares[:] = 3, 1
    counts, sums = xp.bin_totals(xp.from_host(bins), given_to(xp, shares), 6)
    assert counts.tolist() == [(bins == r).sum() for r in range(6)]
    np.testing.assert_allclose(xp.to_host(sums), [shares[bins == r].sum(dtype=float) for r in range(6)], 2e-7)


@pytest.mark.parametrize("size", [1, 128, 129, 300])
def test_transposes_and_running_sums(xp, size):
    values = np.random.default_rng(0).integers(100, size=(size, size))
    matrix = given_to(xp, values)
    np.testing.assert_array_equal(xp.to_host(xp.running_sums(matrix)), values.cumsum(0))
    xp.add_transpose_(matrix)
    np.testing.assert_array_equal(xp.to_host(matrix), values + values.T)
