"""Sorting and counting along rows in NumPy, which has no batched binary search. No entry may be negative."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# What sorting costs for each value and for each interval, in comparisons.
_SORT_PER_VALUE, _SORT_PER_INTERVAL = 32, 160
# Adding up to 255 words of eight booleans carries nothing from one byte into the next.
_WORDS = 255


def argsort_rows(array: NDArray[Any]) -> NDArray[Any]:
    """A stable argsort of each row."""
    if array.dtype != np.float32:
        return array.argsort(1, kind="stable")
    # Floats that are not negative order as their bits do. With the column in the low half of each key,
    # NumPy's vectorised sort is stable, and many times faster than its stable argsort.
    keys = array.view(np.int32).astype(np.int64)
    keys <<= 32
    keys |= np.arange(array.shape[1])
    keys.sort(1)
    keys &= 2**32 - 1
    return keys


def count_within(
    values: NDArray[Any], low: NDArray[Any] | None, high: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Count the cases of low[k, i] <= values[i, j] < high[k, i]: for each value, and for each interval."""
    intervals, columns = len(high), values.shape[1]
    comparisons = intervals * columns * (1 if low is None else 2)
    fits_int8 = intervals <= 127
    if fits_int8 and comparisons <= _SORT_PER_VALUE * columns + _SORT_PER_INTERVAL * intervals:
        return _by_comparing(values, low, high)
    return _by_sorting(values, np.zeros_like(high) if low is None else low, high)


def _by_comparing(
    values: NDArray[Any], low: NDArray[Any] | None, high: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    rows, columns = values.shape
    if columns % 8:
        values = np.concatenate([values, np.full((rows, -columns % 8), np.inf, values.dtype)], 1)
    inside = values < high[:, :, None]
    if low is not None:
        for plane, start in zip(inside, low[:, :, None], strict=True):
            plane &= values >= start
    per_value = np.add.reduce(inside.view(np.int8), 0, np.int8)
    # Summing eight booleans at a time, as one word, is several times faster than summing them one by one.
    words = inside.view(np.uint64)
    per_interval = np.zeros(high.shape, np.float32)
    for first in range(0, words.shape[2], _WORDS):
        lanes = np.einsum("kiw->ki", words[:, :, first : first + _WORDS], order="C")
        per_interval += np.einsum("kib->ki", lanes[:, :, None].view(np.uint8).astype(np.float32))
    return per_value[:, :columns], per_interval


def _by_sorting(values: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Sort the ends in with the values. Passing a low end opens an interval, and a high end closes one."""
    intervals, rows = high.shape
    merged = np.concatenate([low.T, high.T, values], 1)
    order = argsort_rows(merged)
    ends = np.flatnonzero(order < 2 * intervals)
    which = order.take(ends)

    # Each row closes all that it opens, so the rows can be swept as one.
    still_open = np.zeros(len(ends) + 1, np.int32)
    np.cumsum(np.array([1, -1], np.int32).repeat(intervals).take(which), dtype=np.int32, out=still_open[1:])
    per_value = np.empty(merged.shape, np.int32)
    order += np.arange(0, merged.size, merged.shape[1])[:, None]
    stretches = np.diff(ends, prepend=0, append=merged.size)
    per_value.reshape(-1)[order.ravel()] = still_open.repeat(stretches)

    values_before = np.empty((rows, 2 * intervals), np.intp)
    passed = ends - np.arange(len(ends))
    np.put_along_axis(values_before, which.reshape(rows, -1), passed.reshape(rows, -1), 1)
    return per_value[:, 2 * intervals :], (values_before[:, intervals:] - values_before[:, :intervals]).T
