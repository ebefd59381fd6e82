"""The base of the losses on Euclidean distances between rows as they are."""

from typing import ClassVar

import torch
from torch import Tensor

from dmlbench.losses import checks
from dmlbench.losses.arrays import Scalar
from dmlbench.losses.core import PairLoss
from dmlbench.losses.pairs import Pairs


class EuclideanLoss(PairLoss):
    """d² = S[i, i] + S[j, j] − 2 S[i, j], so the slopes on the diagonal follow from those beside it."""

    normalizes = False
    # The settings that a run of this loss has where its suite is silent.
    run_with: ClassVar[dict[str, str]] = {"distance": "euclidean"}

    def on_distances(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        """As `value_and_slope`, for a matrix that holds d. A slope g in d is `xp.divide(-g, d)` in S."""
        raise NotImplementedError

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        checks.batch(embeddings, labels)
        rows = embeddings.to(torch.promote_types(embeddings.dtype, torch.float32))
        # Moving all rows changes no distance, and far from the origin their products would cancel.
        return super().forward(rows - rows[0].detach(), labels)

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        xp, matrix = pairs.xp, pairs.matrix
        squares = xp.copy(matrix.diagonal())
        for rows, block in pairs.blocks():
            both = squares[rows, None] + squares
            block *= -2
            block += both
            # What is within the rounding of the products is zero, so that equal rows are never parted.
            both *= 8 * xp.eps
            block *= block > both
            xp.sqrt_(block)
        value, factor = self.on_distances(pairs)
        diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
        diagonal[:] = 0
        diagonal[:] = (matrix.sum(0) + matrix.sum(1)) / -2
        return value, factor
