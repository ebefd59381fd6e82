"""The triplet loss, from counts of active triplets, so that no triplet is ever listed."""

from typing import ClassVar

from dmlbench.losses import checks
from dmlbench.losses.arrays import Scalar
from dmlbench.losses.core import PairLoss, SearchSpace
from dmlbench.losses.pairs import FAR, Pairs


class Triplet(PairLoss):
    """The mean of the non-zero [d(a,p) − d(a,n) + margin]₊ over the triplets that `mining` picks.

    all: every triplet. semihard: those with d(a,p) < d(a,n). hard: each anchor's farthest positive with its
    nearest negative.
    """

    search_space: ClassVar[SearchSpace] = {"margin": (0.01, 1.0, "log")}

    def __init__(self, margin: float = 0.1, mining: str = "all") -> None:
        super().__init__()
        self.margin = checks.number("margin", margin)
        self.mining = checks.choice("mining", mining, ("all", "hard", "semihard"))

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        return self._hardest(pairs) if self.mining == "hard" else self._counted(pairs)

    def _counted(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        """The sum of the terms is Σ uses · (d(a,p) + margin) − Σ uses · d(a,n), where a pair's `uses` are
        the active triplets that it is in.
        """
        xp = pairs.xp
        d_pos = pairs.distance(pairs.split(padding=1, hole=FAR))
        # A triplet is active if start <= d(a,n) < reach. Padding reaches nothing.
        reach = (d_pos + self.margin) * pairs.present
        start = xp.where(d_pos < reach, xp.next_up(d_pos), reach) if self.mining == "semihard" else None

        pos_uses = xp.zeros(*d_pos.shape)
        neg_total = 0
        for rows, block in pairs.blocks():
            d = pairs.distance(block)
            low = None if start is None else start[:, rows]
            neg_uses, pos_uses[:, rows] = xp.count_within(d, low, reach[:, rows])
            neg_uses = xp.floats(neg_uses)
            neg_total += xp.dot(neg_uses, d)
            xp.divide(neg_uses, d, out=block)

        pairs.join(xp.divide(-pos_uses, d_pos))
        active = xp.at_least(xp.total(pos_uses), 1)
        return (xp.dot(pos_uses, reach) - neg_total) / active, 1 / active

    def _hardest(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        xp, matrix = pairs.xp, pairs.matrix
        s_pos = pairs.split(padding=-FAR, hole=FAR)
        anchors = xp.arange(len(matrix))
        farthest, nearest = (s_pos.argmin(0), anchors), (anchors, matrix.argmax(1))
        d_pos, d_neg = pairs.distance(s_pos[farthest]), pairs.distance(matrix[nearest])
        terms = xp.clip_(d_pos - d_neg + self.margin, 0) * pairs.present[0]
        uses = xp.floats(terms > 0)

        pos_slopes = xp.zeros(*s_pos.shape)
        pos_slopes[farthest] = xp.divide(-uses, d_pos)
        matrix[:] = 0
        matrix[nearest] = xp.divide(uses, d_neg)
        pairs.join(pos_slopes)
        active = xp.at_least(xp.total(uses), 1)
        return xp.total(terms) / active, 1 / active
