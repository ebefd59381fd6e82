"""The names of the scores, as columns of results.csv."""

import re

PAIR_SCORES = ("roc_auc", "eer", "tar@0.01", "tar@0.001", "balanced_accuracy")
SCORE_PATTERN = "|".join([r"recall@[1-9]\d*", *map(re.escape, ("nmi", "map@r", "r_precision", *PAIR_SCORES))])


def better_sign(score: str) -> int:
    """1 where higher is better, and -1 where lower is."""
    return -1 if score == "eer" else 1
