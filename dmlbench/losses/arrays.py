"""The array operations that the losses are written in, beyond operators and indexing.

`TorchArrays` runs on any device, never waits for it, and uses no floating-point atomics. `NumpyArrays` does
the same on views of CPU tensors, where a NumPy call costs a fraction of a torch call. Neither knows any loss.
"""

import math
from itertools import combinations_with_replacement
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from dmlbench.losses import counting

# A tensor or a NumPy array. A Scalar is a number on the CPU and a 0-d tensor elsewhere: never branch on one.
Array: TypeAlias = Any
Scalar: TypeAlias = Any


class TorchArrays:
    # Matrix entries in one block of rows: enough to fill a GPU, while bounding the temporaries.
    block_entries = 2**22

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device
        self.eps, self.tiny = torch.finfo(dtype).eps, torch.finfo(dtype).tiny
        self._least_exponent = math.log(self.tiny) / 2

    # Conversions

    def view(self, tensor: Tensor) -> Array:
        return tensor

    def scalar(self, tensor: Tensor) -> Scalar:
        return tensor

    def tensor(self, array: Array) -> Tensor:
        return array

    def from_host(self, array: Array) -> Array:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def to_host(self, array: Array) -> Array:
        """As a NumPy array. This alone waits for the device."""
        return array.cpu().numpy()

    def floats(self, array: Array) -> Array:
        return array.to(self.dtype)

    def indices(self, array: Array) -> Array:
        return array.long()

    def arange(self, stop: int) -> Array:
        return torch.arange(stop, device=self.device)

    def zeros(self, *shape: int) -> Array:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    # Entry by entry

    def sqrt_(self, array: Array) -> Array:
        return array.sqrt_()

    def floor(self, array: Array) -> Array:
        return array.floor()

    def log(self, array: Array) -> Array:
        return array.log()

    def exp_(self, array: Array) -> Array:
        """No less than √tiny, which is nothing beside 1 and keeps slow subnormal numbers out of the products."""
        return self.clip_(array, self._least_exponent).exp_()

    def clip_(self, array: Array, low: float, high: float = np.inf) -> Array:
        return array.clamp_(low, high)

    def where(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        return torch.where(condition, chosen, otherwise)

    def next_up(self, array: Array) -> Array:
        """The next float above each entry, which turns `<` into `<=`."""
        return torch.nextafter(array, array + 1)

    def zero_below_(self, array: Array, limit: float) -> Array:
        return array.masked_fill_(array < limit, 0)

    def zero_nans_(self, array: Array, witness: Scalar) -> None:
        """Replace NaNs by zero. `witness` is NaN if there are any."""
        array.nan_to_num_(0.0)

    def divide(self, top: Array, bottom: Array, out: Array = None) -> Array:
        """top / bottom for bottom >= 0, and zero where bottom is zero."""
        return torch.div(top, bottom, out=out).masked_fill_(bottom == 0, 0)

    def outer(self, left: Array, right: Array) -> Array:
        return left[:, None] * right

    def subtract_scaled_rows_(self, matrix: Array, rows: Array, scales: Array) -> None:
        matrix.addcmul_(rows, scales[:, None], value=-1)

    def add_transpose_(self, matrix: Array) -> None:
        matrix.copy_(matrix + matrix.T)

    # Reductions

    def total(self, array: Array) -> Scalar:
        return array.sum(dtype=self.dtype)

    def poison(self, array: Array) -> Scalar:
        """NaN if any entry is, and else zero."""
        return 0 * array.min()

    def count(self, mask: Array) -> Scalar:
        return mask.sum().to(self.dtype)

    def dot(self, left: Array, right: Array) -> Scalar:
        return (left * right).sum()

    def row_dots(self, left: Array, right: Array) -> Array:
        return (left * right).sum(1)

    def row_minima(self, array: Array) -> Array:
        return array.amin(1)

    def maxima(self, array: Array, axis: int) -> Array:
        return array.amax(axis)

    def at_least(self, value: Scalar, low: float) -> Scalar:
        return value.clamp(min=low)

    def running_sums(self, array: Array) -> Array:
        """Cumulative sums down the first axis."""
        # CUDA's cumsum of floats is not repeatable; doubling the stride fixes the order of the additions.
        sums, stride = array.clone(), 1
        while stride < len(sums):
            sums[stride:] = sums[stride:] + sums[:-stride]
            stride *= 2
        return sums

    def bin_totals(self, bins: Array, shares: Array, length: int) -> tuple[Array, Array]:
        """For each bin, how many entries of a matrix fall in it, and the sum of their shares (0 to 1)."""
        # Fixed point, as integer sums do not depend on the order of the atomic additions.
        unit = 2.0 ** (62 - bins.numel().bit_length())
        empty = bins.new_zeros(len(bins), length)
        counts = empty.scatter_add(1, bins, bins.new_ones(()).expand_as(bins)).sum(0)
        sums = empty.scatter_add(1, bins, (shares * unit).long()).sum(0)
        return counts, self.floats(sums) / unit

    # Order

    def take(self, table: Array, index: Array) -> Array:
        """Entries of the flattened table."""
        return table.take(index)

    def put_(self, table: Array, index: Array, values: Array) -> None:
        """The reverse of `take`, for a contiguous table. Repeated indices must bring equal values."""
        if not isinstance(values, Tensor):
            values = table.new_full((), values)
        table.view(-1)[index] = values

    def add_at_(self, table: Array, index: Array, values: Array) -> None:
        """As `put_`, but adding. What meets at one index must be whole, or else equal or zero: then the order of
        the additions does not matter.
        """
        table.view(-1).index_add_(0, index, values)

    def choose(self, weights: Array, uniform: Array) -> Array:
        """A column for each row, in proportion to its weight (0 to 1), from a float32 draw in [0, 1).

        A row without weight gets column 0.
        """
        # Fixed point, as in `bin_totals`.
        sums = (self.floats(weights) * 2.0**32).long().cumsum(1)
        return (sums > (uniform.double() * sums[:, -1])[:, None]).byte().argmax(1)

    def sort_columns(self, array: Array) -> Array:
        return array.sort(0).values

    def flip(self, array: Array) -> Array:
        return array.flip(0)

    def argsort_rows(self, array: Array) -> Array:
        """Each row's columns from least to greatest, ties by index. The entries are not negative."""
        return array.argsort(dim=1, stable=True)

    def least(self, table: Array, count: int) -> Array:
        """Where the `count` least entries of the flattened table are, ties by index."""
        return table.reshape(-1).argsort(stable=True)[:count]

    def count_within(self, values: Array, low: Array, high: Array) -> tuple[Array, Array]:
        """Count the cases of low[k, i] <= values[i, j] < high[k, i]: for each value, and for each interval.

        No entry is negative, and low <= high. Without `low`, intervals start at zero.
        """
        ordered = values.sort(1).values

        def below(limits: Array) -> tuple[Array, Array]:
            by_row = limits.T.contiguous()
            reached = torch.searchsorted(by_row.sort(1).values, values, right=True)
            return len(limits) - reached, torch.searchsorted(ordered, by_row).T

        per_value, per_interval = below(high)
        if low is None:
            return per_value, per_interval
        too_low_per_value, too_low_per_interval = below(low)
        return per_value - too_low_per_value, per_interval - too_low_per_interval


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
        if witness != witness:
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
        return counting.argsort_rows(array)

    def least(self, table: Array, count: int) -> Array:
        entries = table.reshape(-1)
        last = max(count - 1, 0)
        candidates = np.flatnonzero(entries <= np.partition(entries, last)[last])
        return candidates[entries[candidates].argsort(kind="stable")[:count]]

    def count_within(self, values: Array, low: Array, high: Array) -> tuple[Array, Array]:
        return counting.count_within(values, low, high)


def _least(array: Array) -> float:
    # argmin has a fraction of min's cost per call.
    return array.item(array.argmin())


_ON_CPU = {dtype: NumpyArrays(dtype) for dtype in (torch.float32, torch.float64)}


def arrays_for(tensor: Tensor) -> TorchArrays:
    """The operations for a float32 or float64 tensor's device."""
    return _ON_CPU[tensor.dtype] if tensor.is_cpu else TorchArrays(tensor.dtype, tensor.device)
