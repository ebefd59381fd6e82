"""The contrastive loss on proxies, reconstructed from a thesis's abstract."""

from typing import ClassVar

from dmlbench.losses import checks
from dmlbench.losses.arrays import Scalar
from dmlbench.losses.core import ProxyLoss, SearchSpace
from dmlbench.losses.pairs import FAR, Pairs


class ProxyContrastive(ProxyLoss):
    """(Σ d(row, own proxy)² + Σ [margin − d(row, other proxy)]₊²) / rows."""

    search_space: ClassVar[SearchSpace] = {"margin": (0.1, 2.0)}

    def __init__(self, num_classes: int, dim: int, margin: float = 1.0) -> None:
        super().__init__(num_classes, dim)
        self.margin = checks.number("margin", margin)

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        xp, rows = pairs.xp, len(pairs.matrix)
        d_own = pairs.distance(pairs.split(padding=1, hole=FAR))
        total = xp.dot(d_own, d_own)
        for _, block in pairs.blocks():
            d = pairs.distance(block)
            push = xp.clip_(self.margin - d, 0)
            total += xp.dot(push, push)
            xp.divide(push, d, out=block)
        pairs.join(-xp.floats(d_own > 0))
        return total / rows, 2 / rows
