"""Same or different? Scores of the rule that accepts a pair if its distance is at most a threshold."""

import numpy as np

from dmlbench.errors import InputError
from dmlbench.metrics.distances import PairDistances
from dmlbench.vectors import Floats

# One false accept in so many non-matches.
_ONE_IN = (100, 1000)


def verification_scores(pairs: PairDistances, threshold: float | None = None) -> dict[str, float]:
    """The fractions `roc_auc`, `eer`, `tar@0.01` and `tar@0.001`, and with a threshold `balanced_accuracy`."""
    matches, non_matches = pairs
    false, true = _roc(pairs)
    scores = {"roc_auc": float(np.trapezoid(true, false)), "eer": float(np.interp(1, false + true, false))}
    for rarity in _ONE_IN:
        first_refused = non_matches[len(non_matches) // rarity]
        scores[f"tar@{1 / rarity}"] = int(matches.searchsorted(first_refused)) / len(matches)
    if threshold is not None:
        accepted, wrongly = (int(np.count_nonzero(own <= np.float64(threshold))) / len(own) for own in pairs)
        scores["balanced_accuracy"] = (accepted + 1 - wrongly) / 2
    return scores


def best_threshold(pairs: PairDistances) -> float:
    """The lowest of those with the best balanced accuracy, midway between the distances on either side of it."""
    _refuse_one_kind(pairs)
    true, false = (own.searchsorted(pairs.matches, "right") for own in pairs)
    best = int(np.argmax(true * len(pairs.non_matches) - false * len(pairs.matches)))
    last = float(pairs.matches[best])
    beyond = [*pairs.matches[true[best] :][:1], *pairs.non_matches[false[best] :][:1]]
    return (last + float(min(beyond, default=last))) / 2


def _roc(pairs: PairDistances) -> tuple[Floats, Floats]:
    """The corners of the curve, as false and true accept rates: just under each match's distance, and at it."""
    _refuse_one_kind(pairs)
    levels = np.unique(pairs.matches)
    true, false = (
        np.concatenate([[0], np.ravel([own.searchsorted(levels), own.searchsorted(levels, "right")], "F"), [len(own)]])
        / len(own)
        for own in pairs
    )
    return false, true


def _refuse_one_kind(pairs: PairDistances) -> None:
    if not (len(pairs.matches) and len(pairs.non_matches)):
        raise InputError(
            f"There are {len(pairs.matches):,} matching and {len(pairs.non_matches):,} non-matching pairs."
            " Verification needs both kinds."
        )
