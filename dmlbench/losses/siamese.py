"""The loss of Hadsell, Chopra and LeCun (2006) for a Siamese network."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dmlbench.losses import checks
from dmlbench.losses.arrays import Scalar
from dmlbench.losses.core import SearchSpace
from dmlbench.losses.euclidean import EuclideanLoss
from dmlbench.losses.pairs import FAR, Pairs


class Siamese(EuclideanLoss):
    """The mean over pairs of d² for a match and [margin − d]₊² for a non-match."""

    run_with: ClassVar[dict[str, str]] = EuclideanLoss.run_with | {"sampler": "pairs"}
    search_space: ClassVar[SearchSpace] = {"margin": (0.25, 4.0, "log")}

    def __init__(self, margin: float = 1.0) -> None:
        super().__init__()
        self.margin = checks.number("margin", margin)

    def forward(self, embeddings: Tensor, labels: Tensor, *, pairs: Tensor | None = None) -> Tensor:
        """`pairs` has a line of two row numbers for each pair that counts. Without it, all pairs do."""
        if pairs is None:
            return super().forward(embeddings, labels)
        checks.batch(embeddings, labels)
        return _Listed(self.margin, checks.row_pairs(pairs, len(embeddings)))(embeddings, labels)

    def on_distances(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        xp = pairs.xp
        d_pos = pairs.split(padding=0, hole=-FAR)
        total = xp.dot(d_pos, d_pos)
        for _, block in pairs.blocks():
            push = xp.clip_(self.margin - block, 0)
            total += xp.dot(push, push)
            block[:] = xp.divide(push, block)
        pairs.join(-xp.floats(pairs.present))
        count = max(pairs.positive_count + pairs.negative_count, 1)
        return total / count, 2 / count


class _Listed(EuclideanLoss):
    """The same, for one call on listed pairs."""

    def __init__(self, margin: float, listed: NDArray[np.int64]) -> None:
        super().__init__()
        self.margin, self.listed = margin, listed

    def on_distances(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        xp, matrix, (first, second) = pairs.xp, pairs.matrix, self.listed.T
        places = xp.from_host(first * len(matrix) + second)
        match = xp.from_host(pairs.labels[first] == pairs.labels[second])
        d = xp.take(matrix, places)
        excess = xp.where(match, d, -xp.clip_(self.margin - d, 0))
        matrix[:] = 0
        xp.add_at_(matrix, places, xp.divide(-excess, d))
        count = max(len(first), 1)
        return xp.total(excess * excess) / count, 2 / count
