"""A batch as a loss sees it: one matrix of similarities, and where the positive pairs are in it."""

from collections.abc import Iterator

import numpy as np

from dmlbench.losses.arrays import Array, TorchArrays

# A similarity so low that no margin reaches its distance. It is finite, so that zero times it is zero.
FAR = -1e30


class Pairs:
    """`matrix` holds s for rows by rows, or rows by proxies. A loss overwrites it with dL/ds.

    Positives are few, so they are handled apart, in a table whose entry [k, i] is the k-th positive of row i,
    in order of index. Rows of smaller classes are padded, and `present` is False there. What remains in the
    matrix are the negatives, which a loss visits in `blocks()`. Pairs of rows count once in each order.

    `labels` and `partners`, the table of the positives' columns, are on the CPU. `dim` is the rows' width.
    """

    # For a loss that learns a number for each class: those numbers, and zeros to which it adds their slopes.
    scalars: Array = None
    scalar_slopes: Array = None

    def __init__(self, xp: TorchArrays, matrix: Array, labels: Array, proxies: bool, dim: int) -> None:
        rows, columns = matrix.shape
        self.xp, self.matrix, self.labels, self.dim = xp, matrix, labels, dim
        if proxies:
            partners, present = labels[None], np.ones((1, rows), bool)
        else:
            partners, present = classmates(labels)
        self.partners = partners
        self._diagonal = slice(0) if proxies else slice(None, None, columns + 1)
        self._places = xp.from_host(partners + np.arange(0, rows * columns, columns))
        self.present = xp.from_host(present)
        self.positive_count = int(np.count_nonzero(present))
        self.negative_count = rows * (columns if proxies else columns - 1) - self.positive_count

    def split(self, padding: float, hole: float) -> Array:
        """Take the positives out of the matrix, and leave `hole` in every entry that is not a negative."""
        self.matrix.reshape(-1)[self._diagonal] = padding
        positives = self.xp.take(self.matrix, self._places)
        self.fill_holes(hole)
        return positives

    def fill_holes(self, value: float) -> None:
        self.xp.put_(self.matrix, self._places, value)
        self.matrix.reshape(-1)[self._diagonal] = value

    def join(self, positives: Array, into: Array = None) -> None:
        """Write a table of positives into the matrix, or another like it, and zero where a row meets itself."""
        matrix = self.matrix if into is None else into
        # Padding points at the diagonal, so whatever it brings is wiped.
        self.xp.put_(matrix, self._places, positives)
        matrix.reshape(-1)[self._diagonal] = 0

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        """The matrix a few rows at a time: which rows, and a view of them."""
        rows, columns = self.matrix.shape
        step = max(1, self.xp.block_entries // columns)
        for start in range(0, rows, step):
            block = slice(start, start + step)
            yield block, self.matrix[block]

    def distance(self, s: Array) -> Array:
        """d = √(2 − 2s), taking 2 − 2s under 16 epsilons as 0 so that rounding never parts equal rows.

        As dd/ds = −1/d, a slope g in d is `xp.divide(-g, d)` in s, which is zero at d = 0.
        """
        squared = s * -2
        squared += 2
        return self.xp.sqrt_(self.xp.zero_below_(squared, 16 * self.xp.eps))


def classmates(labels: Array) -> tuple[Array, Array]:
    """The table of each row's classmates, padded with the row itself, and the mask of what is not padding."""
    order = labels.argsort(kind="stable")
    ordered = labels[order]
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    first = ordered.searchsorted(ordered)[place]
    end = ordered.searchsorted(ordered, "right")[place]
    sizes = end - first
    places = first + np.arange(max(1, sizes.item(sizes.argmax()) - 1))[:, None]
    places += places >= place
    present = places < end
    return order[np.where(present, places, place)], present
