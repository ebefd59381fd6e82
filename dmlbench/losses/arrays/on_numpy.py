"""The same operations on views of CPU tensors, where a NumPy call costs a fraction of a torch call."""

import math
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from dmlbench.losses.arrays.counting import argsort_rows, count_within
from dmlbench.losses.arrays.on_torch import Array, Scalar, TorchArrays


class NumpyArrays(TorchArrays):
    # A block and its temporaries stay in the second-level cache.
    block_entries = 2**16

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(dtype, torch.device("cpu"))
        self.float = np.float32 if dtype == torch.float32 else np.float64

    def view(self, tensor: Tensor) -> Array:
        return tensor.numpy(force=True)

    def scalar(self, tensor: Tensor) -> Scalar:
        return tensor.item()

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(np.asarray(array, self.float))

    def from_host(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def copy(self, array: Array) -> Array:
        return array.copy("K")

    def floats(self, array: Array) -> Array:
        return np.asarray(array, self.float)

    def indices(self, array: Array) -> Array:
        return np.asarray(array, np.intp)

    def arange(self, stop: int) -> Array:
        return np.arange(stop)

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape, self.float)

    def sqrt_(self, array: Array) -> Array:
        return np.sqrt(array, out=array)

    def floor(self, array: Array) -> Array:
        return np.floor(array)

    def log(self, array: Array) -> Array:
        return np.log(array)

    def exp_(self, array: Array) -> Array:
        return np.exp(self.clip_(array, self._least_exponent), out=array)

    def clip_(self, array: Array, low: float, high: float = np.inf) -> Array:
        return array.clip(low, high, out=array)

    def where(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        return np.where(condition, chosen, otherwise)

    def next_up(self, array: Array) -> Array:
        return np.nextafter(array, array + 1)

    def zero_below_(self, array: Array, limit: float) -> Array:
        if not _least(array) >= limit:
            array[array < limit] = 0
        return array

    def zero_nans_(self, array: Array, witness: Scalar) -> None:
        if math.isnan(witness):
            np.nan_to_num(array, copy=False)

    def divide(self, top: Array, bottom: Array, out: Array = None) -> Array:
        out = np.divide(top, bottom, out=out)
        if bottom.size and _least(bottom) == 0:
            np.copyto(out, 0, where=bottom == 0)
        return out

    def outer(self, left: Array, right: Array) -> Array:
        return np.einsum("i,j->ij", left, right)

    def subtract_scaled_rows_(self, matrix: Array, rows: Array, scales: Array) -> None:
        if matrix.size < self.block_entries // 2:
            matrix -= rows * scales[:, None]
        else:  # torch needs one pass and no temporary.
            super().subtract_scaled_rows_(*map(torch.from_numpy, (matrix, rows, scales)))

    def add_transpose_(self, matrix: Array) -> None:
        # By tiles, as reading a large matrix by columns misses the cache at every entry.
        tiles = [slice(start, start + 128) for start in range(0, len(matrix), 128)]
        for rows, columns in combinations_with_replacement(tiles, 2):
            tile = matrix[columns, rows].copy().T.copy()
            tile += matrix[rows, columns]
            matrix[rows, columns] = tile
            if rows != columns:
                matrix[columns, rows] = tile.T

    def total(self, array: Array) -> Scalar:
        return float(np.add.reduce(array, None))

    def poison(self, array: Array) -> Scalar:
        return 0 * _least(array)

    def count(self, mask: Array) -> Scalar:
        return int(np.count_nonzero(mask))

    def dot(self, left: Array, right: Array) -> Scalar:
        # Row by row: one long product would lose digits, and would wake BLAS's threads.
        return float(np.add.reduce(np.vecdot(left, right), None))

    def row_dots(self, left: Array, right: Array) -> Array:
        return np.vecdot(left, right)

    def row_minima(self, array: Array) -> Array:
        return np.minimum.reduce(array, 1)

    def maxima(self, array: Array, axis: int) -> Array:
        return np.maximum.reduce(array, axis)

    def at_least(self, value: Scalar, low: float) -> Scalar:
        return max(value, low)

    def running_sums(self, array: Array) -> Array:
        return np.add.accumulate(array)

    def bin_totals(self, bins: Array, shares: Array, length: int) -> tuple[Array, Array]:
        bins, shares = bins.ravel(), shares.ravel()
        if self.float is np.float64:
            return np.bincount(bins, minlength=length), np.bincount(bins, shares, length)
        # A float64 has room for both: the count, in units that no sum of shares reaches, and that sum.
        unit, totals = 2.0 ** len(bins).bit_length(), np.zeros(length)
        np.add.at(totals, bins, np.add(shares, unit, dtype=np.float64))
        return np.divmod(totals, unit)

    def take(self, table: Array, index: Array) -> Array:
        # Indices are in range, and this mode has the cheapest check.
        return table.take(index, mode="wrap")

    def put_(self, table: Array, index: Array, values: Array) -> None:
        table.reshape(-1)[index] = values

    def add_at_(self, table: Array, index: Array, values: Array) -> None:
        np.add.at(table.reshape(-1), index, values)

    def choose(self, weights: Array, uniform: Array) -> Array:
        sums = np.add.accumulate(self.floats(weights), 1)
        return (sums > (uniform * sums[:, -1])[:, None]).argmax(1)

    def sort_columns(self, array: Array) -> Array:
        return np.sort(array, 0)

    def flip(self, array: Array) -> Array:
        return array[::-1]

    def argsort_rows(self, array: Array) -> Array:
        return argsort_rows(array)

    def least(self, table: Array, count: int) -> Array:
        entries = table.reshape(-1)
        last = max(count - 1, 0)
        candidates = np.flatnonzero(entries <= np.partition(entries, last)[last])
        return candidates[entries[candidates].argsort(kind="stable")[:count]]

    def count_within(self, values: Array, low: Array, high: Array) -> tuple[Array, Array]:
        return count_within(values, low, high)


def _least(array: Array) -> float:
    # argmin has a fraction of min's cost per call.
    return array.item(array.argmin())
