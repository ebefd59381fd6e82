"""A ranking loss without a margin, reconstructed from a thesis's abstract."""

from dmlbench.losses import checks
from dmlbench.losses.arrays import Array, Scalar, TorchArrays
from dmlbench.losses.core import PairLoss
from dmlbench.losses.pairs import FAR, Pairs


class Structured(PairLoss):
    """The mean, over the positive pairs (q, p) that have one, of a weighted mean over discordant negatives.

    A negative n is discordant if d(q,n) < d(q,p). It contributes r(q,p) − r(q,n), with weight 1/rank among
    the negatives of q (`uniform`: 1). r is d over the batch's mean distance, or d itself if not `relative`.
    """

    def __init__(self, weighting: str = "reciprocal", relative: bool = True) -> None:
        super().__init__()
        self.weighting = checks.choice("weighting", weighting, ("reciprocal", "uniform"))
        self.relative = checks.flag("relative", relative)

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        """The sum of the terms is Σ d(q,p) − Σ share(q,n) · d(q,n), as the ranks are locally constant."""
        xp, size = pairs.xp, len(pairs.matrix)
        d_pos = pairs.distance(pairs.split(padding=1, hole=FAR))
        weights = 1 / xp.floats(xp.arange(size) + 1) if self.weighting == "reciprocal" else xp.zeros(size) + 1
        # Entry m is one over the total weight of the m nearest negatives.
        normalizers = xp.zeros(size + 1)
        normalizers[1:] = 1 / xp.running_sums(weights)

        shares = xp.zeros(size, size)
        nearest_neg = xp.zeros(size)
        ascending = xp.sort_columns(d_pos)
        neg_total = 0
        for rows, block in pairs.blocks():
            block[:] = d = pairs.distance(block)
            nearest_neg[rows] = xp.row_minima(d)
            shares[rows] = self._shares(xp, d, ascending[:, rows], weights, normalizers)
            neg_total += xp.dot(shares[rows], d)
        discordant = xp.floats(d_pos > nearest_neg)
        terms = xp.at_least(xp.total(discordant), 1)
        total = xp.dot(discordant, d_pos) - neg_total

        pairs.fill_holes(0)
        mean, through_mean = 1, 0
        if self.relative:
            distance_sum = xp.at_least(xp.total(pairs.matrix) + xp.total(d_pos), xp.eps)
            # Each distance raises the mean, and so lowers the loss, by the same amount.
            mean, through_mean = distance_sum / max(size * (size - 1), 1), total / distance_sum
        pairs.fill_holes(1)
        for rows, d in pairs.blocks():
            d[:] = xp.divide(shares[rows] + through_mean, d)
        pairs.join(xp.divide(through_mean - discordant, d_pos))
        return total / (terms * mean), 1 / (terms * mean)

    def _shares(self, xp: TorchArrays, d: Array, ascending: Array, weights: Array, normalizers: Array) -> Array:
        """Each negative's weight, times the sum of the normalizers of the positives beyond it."""
        queries, size = d.shape
        query = xp.arange(queries)[:, None]
        pos_beyond, neg_before = xp.count_within(d, None, ascending)
        # Entry [c, q] is the sum over the c farthest positives of q.
        sums = xp.zeros(len(ascending) + 1, queries)
        sums[1:] = xp.running_sums(xp.take(normalizers, xp.flip(xp.indices(neg_before))))
        shares = xp.take(sums, xp.indices(pos_beyond) * queries + query)
        if self.weighting == "reciprocal":
            by_column = xp.zeros(queries, size)
            xp.put_(by_column, xp.argsort_rows(d) + query * size, weights)
            shares *= by_column
        return shares
