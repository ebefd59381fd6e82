"""Seeded k-means, and the normalised mutual information between its clusters and the classes."""

import numpy as np

from dmlbench.metrics.geometry import centred, row_keys, squared_norms
from dmlbench.metrics.inputs import Floats, Integers

ITERATIONS = 20
SEED = 0
BLOCK_ENTRIES = 2**21


def kmeans(rows: Floats, clusters: int) -> Integers:
    """The cluster of each row after Lloyd's iterations, started from distinct rows drawn at random."""
    # Working on sorted distinct rows keeps equal rows together and makes row order irrelevant.
    rows = np.add(rows, 0.0, dtype=np.float32)  # Adding zero turns -0.0 into 0.0.
    _, first, inverse, copies = np.unique(
        row_keys(rows), return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) <= clusters:
        return inverse
    points = centred(rows[first]).astype(np.float32)
    weights = copies.astype(np.float32)
    centres = points[np.random.default_rng(SEED).choice(len(points), clusters, replace=False)]
    assigned, closeness = _nearest(points, centres)
    moved = np.arange(clusters)
    for _ in range(ITERATIONS):
        order = np.argsort(assigned, kind="stable")
        edges = np.searchsorted(assigned[order], np.arange(clusters + 1))
        for cluster in moved.tolist():
            members = order[edges[cluster] : edges[cluster + 1]]
            if len(members):
                share = weights[members]
                centres[cluster] = share @ points[members] / share.sum()
        updated, closeness = _reassign(points, centres, moved, assigned, closeness)
        changed = updated != assigned
        moved = np.union1d(assigned[changed], updated[changed])
        assigned = updated
        if not len(moved):  # A fixed point: further iterations would change nothing.
            break
    return assigned[inverse]


def _reassign(
    points: Floats, centres: Floats, moved: Integers, assigned: Integers, before: Floats
) -> tuple[Integers, Floats]:
    """The nearest centres, given that no centre which stood still is closer to a point than `before`."""
    nearest, closeness = _nearest(points, centres[moved])
    nearest = moved[nearest]
    still = np.setdiff1d(np.arange(len(centres)), moved)
    stays = np.isin(assigned, still) & (closeness <= before)
    nearest[stays], closeness[stays] = assigned[stays], before[stays]
    unsure = np.flatnonzero(closeness < before)
    if len(still) and len(unsure):
        rival, rival_closeness = _nearest(points[unsure], centres[still])
        wins = rival_closeness > closeness[unsure]
        nearest[unsure[wins]], closeness[unsure[wins]] = still[rival[wins]], rival_closeness[wins]
    return nearest, closeness


def _nearest(points: Floats, centres: Floats) -> tuple[Integers, Floats]:
    """Each point's nearest centre c, and its closeness x·c − |c|²/2."""
    nearest, closeness = np.empty(len(points), np.intp), np.empty(len(points), np.float32)
    halves = squared_norms(centres) / 2
    step = max(BLOCK_ENTRIES // len(centres), 256)
    for start in range(0, len(points), step):
        block = slice(start, start + step)
        scores = points[block] @ centres.T
        scores -= halves
        nearest[block] = scores.argmax(axis=1)
        closeness[block] = scores[np.arange(len(scores)), nearest[block]]
    return nearest, closeness


def normalised_mutual_information(classes: Integers, clusters: Integers) -> float:
    """2·I(classes; clusters) / (H(classes) + H(clusters)), and 1 when both are a single group."""
    separate = _entropy(classes) + _entropy(clusters)
    joint = _entropy(classes * (clusters.max() + 1) + clusters)
    return max(2 * (separate - joint) / separate, 0.0) if separate else 1.0


def _entropy(groups: Integers) -> float:
    # Sorted, so that the rounding of the sum does not depend on how the groups are numbered.
    shares = np.sort(np.unique(groups, return_counts=True)[1]) / len(groups)
    return float(-(shares * np.log(shares)).sum())
