"""The supervised contrastive loss of Khosla et al. (2020)."""

from typing import ClassVar

import numpy as np

from dmlbench.losses import checks
from dmlbench.losses.arrays import Scalar
from dmlbench.losses.core import PairLoss, SearchSpace
from dmlbench.losses.pairs import FAR, Pairs
from dmlbench.losses.softmax import log_sum_exp_


class SupCon(PairLoss):
    """The mean, over the rows that have a positive, of their positives' mean −log softmax(s / temperature).

    The softmax runs over all the other rows. A batch without negatives has a loss of zero.
    """

    search_space: ClassVar[SearchSpace] = {"temperature": (0.01, 1.0, "log")}

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        self.temperature = checks.positive("temperature", temperature)

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        xp, size = pairs.xp, len(pairs.matrix)
        if not pairs.positive_count or not pairs.negative_count:
            return xp.total(xp.zeros(1)), 0
        counts = np.count_nonzero(pairs.partners != np.arange(size), 0)
        anchors, is_anchor = int(np.count_nonzero(counts)), xp.floats(pairs.present[0])
        targets = pairs.present * xp.floats(xp.from_host(1 / np.maximum(counts, 1)))

        logits = pairs.split(padding=FAR, hole=FAR) / self.temperature
        terms = -(targets * logits).sum(0)
        of_positives = log_sum_exp_(xp, xp.copy(logits), 0, other=FAR)
        of_all = xp.zeros(size)
        for rows, block in pairs.blocks():
            block *= 1 / self.temperature
            of_all[rows] = log_sum_exp_(xp, block, 1, of_positives[rows], is_anchor[rows])
        pairs.join(xp.exp_(logits - of_all) - targets)
        return xp.dot(terms + of_all, is_anchor) / anchors, 1 / (anchors * self.temperature)
