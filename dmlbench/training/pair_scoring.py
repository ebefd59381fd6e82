"""A run's verification scores, and the histograms of distances behind them."""

from pathlib import Path
from typing import Any

import numpy as np

from dmlbench.files import write_columns
from dmlbench.metrics import best_threshold, pair_distances, verification_scores

# Enough to place one threshold, whose error rates are percents.
_TRAINING_PAIRS = 2**17
_BINS = 60


def score_pairs(scored: dict[str, Any], training: dict[str, Any], distance: str, folder: Path) -> dict[str, float]:
    """Both sets are arguments of `evaluate`. The threshold is chosen on `training` alone."""
    pairs = pair_distances(**scored, distance=distance)
    seen = pair_distances(**training, distance=distance, most_pairs=_TRAINING_PAIRS)
    # One training class has no non-matches. The retrieval scores stand all the same.
    chosen = {"pair_threshold": best_threshold(seen)} if all(map(len, seen)) else {}
    if not all(map(len, pairs)):
        return chosen
    # A few far outliers would squeeze the rest into one bin.
    farthest = max(float(own[len(own) * 999 // 1000]) for own in pairs)
    edges = np.linspace(0, farthest or 1, _BINS + 1, dtype=np.float32)
    shares = {
        kind: np.diff(own.searchsorted(edges[1:], "right"), prepend=0) / len(own)
        for kind, own in pairs._asdict().items()
    }
    write_columns(folder / "distances.csv", {"up_to": edges[1:], **shares})
    return verification_scores(pairs, chosen.get("pair_threshold")) | chosen
