"""Similarities between rows: precise in float64, or quick in float32 with a bound on the error."""

import numpy as np

from dmlbench.metrics.geometry import squared_norms
from dmlbench.metrics.inputs import Integers
from dmlbench.metrics.row_products import Product, numpy_product, quickest_product
from dmlbench.vectors import Floats

# One pair gathered on its own costs about as much as this many entries of a matrix product.
PAIR_COST = 64


class Similarity:
    """The dot product of normalised rows or, if `euclidean`, minus half the squared distance."""

    def __init__(self, rows: Floats, euclidean: bool) -> None:
        self.rows = rows
        self.quick_rows = rows.astype(np.float32)
        self.quick_product = quickest_product(rows)
        self.halves = squared_norms(rows) / 2 if euclidean else None

    def precise(self, left: slice, right: slice) -> Floats:
        return self._block(numpy_product, self.rows, left, right)

    def quick(self, left: slice, right: slice) -> Floats:
        return self._block(self.quick_product, self.quick_rows, left, right)

    def pairs(self, left: slice, right: slice, down: Integers, across: Integers) -> Floats:
        """The entries `[down, across]` of `precise(left, right)`."""
        if len(down) * PAIR_COST > (left.stop - left.start) * (right.stop - right.start):
            return self.precise(left, right)[down, across]
        values: Floats = np.einsum("ij,ij->i", self.rows[left][down], self.rows[right][across])
        if self.halves is not None:
            values -= self.halves[left][down] + self.halves[right][across]
        return values

    def error(self, queries: slice, values: Floats, dtype: type[np.floating]) -> Floats | float:
        """The most that rounding in `dtype` can move a similarity near `values`, one row per query.

        A sum of D products, in any order, is off by at most D half-epsilons times the two rows' lengths.
        """
        limits = np.finfo(dtype)
        rate = (self.rows.shape[1] + 8) * float(limits.eps) / 2
        if self.halves is None:
            return rate
        # The other row is no longer than the query plus their distance, so far outliers blur nothing.
        return rate * (6 * self.halves[queries, None] + 4 * np.abs(values) + 4 * float(limits.tiny / limits.eps))

    def _block(self, product: Product, rows: Floats, left: slice, right: slice) -> Floats:
        values = product(rows[left], rows[right])
        if self.halves is not None:
            values -= self.halves[left, None].astype(rows.dtype)
            values -= self.halves[right].astype(rows.dtype)
        return values
