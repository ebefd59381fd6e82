"""The histogram loss of Ustinova and Lempitsky (2016)."""

from typing import ClassVar

from dmlbench.losses import checks
from dmlbench.losses.arrays import Array, Scalar, TorchArrays
from dmlbench.losses.core import PairLoss, SearchSpace
from dmlbench.losses.pairs import Pairs

MOST_BINS = 10_000


class Histogram(PairLoss):
    """Σᵣ h⁻ᵣ · Σ_{q ≤ r} h⁺_q: the chance that a negative pair is at least as similar as a positive pair.

    `bins` intervals span [−1, 1], and each similarity is shared linearly between the two nodes around it.
    """

    symmetric = True
    search_space: ClassVar[SearchSpace] = {"bins": (4, 400, "log")}

    def __init__(self, bins: int = 100) -> None:
        super().__init__()
        self.bins = checks.count("bins", bins, MOST_BINS)

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        return histogram_overlap(pairs, self.bins)


def histogram_overlap(pairs: Pairs, bins: int) -> tuple[Scalar, Scalar]:
    """Raising a similarity in interval r moves mass from node r to node r + 1, at bins / 2 per unit.

    For a negative that adds h⁺ᵣ₊₁ to the loss; for a positive it takes away h⁻ᵣ.
    """
    xp = pairs.xp
    positives, negatives = max(pairs.positive_count, 1), max(pairs.negative_count, 1)
    # Padding and holes sit wholly on the first node, from which `_nodes` removes them.
    s_pos = pairs.split(padding=-1, hole=-1)
    pos_intervals, shares = _locate(xp, s_pos, bins)
    counts, raised = xp.bin_totals(pos_intervals, shares, bins + 1)
    h_pos = _nodes(xp, counts, raised, pairs.positive_count)

    neg_slopes = h_pos[1:] / negatives
    counts = raised = 0
    for _, block in pairs.blocks():
        intervals, shares = _locate(xp, block, bins)
        block_counts, block_raised = xp.bin_totals(intervals, shares, bins + 1)
        counts, raised = counts + block_counts, raised + block_raised
        block[:] = xp.take(neg_slopes, intervals)
    h_neg = _nodes(xp, counts, raised, pairs.negative_count)

    pairs.join(xp.take(h_neg / -positives, pos_intervals))
    return xp.dot(h_neg, xp.running_sums(h_pos)), bins / 2


def _locate(xp: TorchArrays, s: Array, bins: int) -> tuple[Array, Array]:
    """Each similarity's interval, and the share of it that goes to the upper node. Overwrites `s`."""
    s += 1
    s *= bins / 2
    position = xp.clip_(s, 0, bins)
    interval = xp.clip_(xp.floor(position), 0, bins - 1)
    position -= interval
    return xp.indices(interval), position


def _nodes(xp: TorchArrays, counts: Array, raised: Array, real: int) -> Array:
    """The histogram of `real` similarities, from each interval's count and the mass that it passes up."""
    counts[0] -= counts.sum() - real
    mass = counts - raised
    mass[1:] += raised[:-1]
    return xp.floats(mass / max(real, 1))
