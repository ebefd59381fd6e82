"""The log-sum-exp that the softmax losses share, with its slopes."""

from dmlbench.losses.arrays import Array, TorchArrays


def log_sum_exp_(xp: TorchArrays, logits: Array, axis: int, other: Array = 0, weights: Array = 1) -> Array:
    """log(exp(other) + Σ exp(logits)) along an axis of a matrix. Overwrites each logit with its slope, which is
    its share of that sum, times `weights`. Those and `other` are numbers, or have one entry for each sum.
    """
    spread = (None, slice(None)) if axis == 0 else (slice(None), None)
    top = xp.maxima(logits, axis)
    top = xp.where(top > other, top, other)
    logits -= top[spread]
    sums = xp.exp_(logits).sum(axis) + xp.exp_(other - top)
    logits *= (weights / sums)[spread]
    return top + xp.log(sums)
