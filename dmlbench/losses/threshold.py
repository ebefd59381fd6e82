"""dlib's loss_metric: one threshold on distance tells matches from non-matches."""

from typing import ClassVar

from dmlbench.losses import checks
from dmlbench.losses.arrays import Scalar
from dmlbench.losses.core import SearchSpace
from dmlbench.losses.euclidean import EuclideanLoss
from dmlbench.losses.pairs import FAR, Pairs


class Threshold(EuclideanLoss):
    """(Σ [d − threshold + margin]₊ over the P positive pairs
    + Σ [threshold + margin − d]₊ over the P nearest negative pairs) / P. Pairs are unordered.
    """

    search_space: ClassVar[SearchSpace] = {"threshold": (0.2, 2.0), "margin": (0.01, 0.2, "log")}

    def __init__(self, threshold: float = 0.6, margin: float = 0.04) -> None:
        super().__init__()
        self.threshold = checks.number("threshold", threshold)
        self.margin = checks.number("margin", margin)

    def on_distances(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        xp, matrix = pairs.xp, pairs.matrix
        d_pos = pairs.split(padding=0, hole=-FAR)
        pull = xp.clip_(d_pos - (self.threshold - self.margin), 0) * pairs.present

        # A negative pair competes once, above the diagonal.
        index = xp.arange(len(matrix))
        for rows, block in pairs.blocks():
            block[index[rows, None] > index] = -FAR
        nearest = xp.least(matrix, min(pairs.positive_count, pairs.negative_count) // 2)
        d_neg = xp.take(matrix, nearest)
        push = xp.clip_(self.threshold + self.margin - d_neg, 0)

        matrix[:] = 0
        # The table of positives has each pair in both orders.
        pairs.join(xp.divide(pull > 0, d_pos) / -2)
        xp.put_(matrix, nearest, xp.divide(push > 0, d_neg))
        count = max(pairs.positive_count // 2, 1)
        return (xp.total(pull) / 2 + xp.total(push)) / count, 1 / count
