"""The contrastive loss, averaged over the pairs that violate their margin."""

from typing import ClassVar

from dmlbench.losses import checks
from dmlbench.losses.arrays import Scalar
from dmlbench.losses.core import PairLoss, SearchSpace
from dmlbench.losses.pairs import FAR, Pairs


class Contrastive(PairLoss):
    """The mean of the non-zero [d − pos_margin]₊ over positive pairs,
    plus the mean of the non-zero [neg_margin − d]₊ over negative pairs.
    """

    symmetric = True
    search_space: ClassVar[SearchSpace] = {"pos_margin": (0.0, 1.0), "neg_margin": (0.1, 2.0)}

    def __init__(self, pos_margin: float = 0.0, neg_margin: float = 1.0) -> None:
        super().__init__()
        self.pos_margin = checks.number("pos_margin", pos_margin)
        self.neg_margin = checks.number("neg_margin", neg_margin)

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        xp = pairs.xp
        d_pos = pairs.distance(pairs.split(padding=1, hole=FAR))
        pull = xp.clip_(d_pos - self.pos_margin, 0)
        pulled = pull > 0
        pulls = xp.at_least(xp.count(pulled), 1)

        push_total = pushes = 0
        for _, block in pairs.blocks():
            d = pairs.distance(block)
            push = xp.clip_(self.neg_margin - d, 0)
            pushed = push > 0
            push_total += xp.total(push)
            pushes += xp.count(pushed)
            xp.divide(pushed, d, out=block)
        pushes = xp.at_least(pushes, 1)

        # The whole matrix is divided by `pushes`, so the positives make up for it.
        pairs.join(xp.divide(pulled, d_pos) * (-pushes / pulls))
        return xp.total(pull) / pulls + push_total / pushes, 1 / pushes
