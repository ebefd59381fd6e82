"""Recall@K, MAP@R, R-precision and NMI of a set of embeddings."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmlbench.errors import InputError, unknown
from dmlbench.metrics.clustering import kmeans, normalised_mutual_information
from dmlbench.metrics.geometry import centred, normalised, row_keys
from dmlbench.metrics.inputs import Integers, number_classes, read_cutoffs, read_sets
from dmlbench.metrics.ranking import Search, Tally
from dmlbench.metrics.similarity import Similarity
from dmlbench.vectors import Floats

DISTANCES = {"cosine": normalised, "euclidean": centred}


def evaluate(
    embeddings: Any,
    labels: Any,
    gallery: Any = None,
    gallery_labels: Any = None,
    k: int | Iterable[int] = (1, 2, 4, 8),
    nmi: bool = True,
    distance: str = "cosine",
) -> dict[str, float]:
    """Score each row as a query against `gallery` or, without one, against all the other rows.

    Returns the fractions `recall@K` for each K, `map@r`, `r_precision` and (if asked for) `nmi`, and the
    counts `queries` (those scored) and `queries_left_out` (those with no match in the gallery).
    Of equally similar items, non-matches rank first. `distance` is "cosine" or "euclidean".
    """
    return evaluate_with_classes(embeddings, labels, gallery, gallery_labels, k, nmi, distance)[0]


def evaluate_with_classes(
    embeddings: Any,
    labels: Any,
    gallery: Any = None,
    gallery_labels: Any = None,
    k: int | Iterable[int] = (1, 2, 4, 8),
    nmi: bool = True,
    distance: str = "cosine",
) -> tuple[dict[str, float], dict[str, NDArray[Any]]]:
    """The scores of `evaluate`, and the columns of a table with one row per class that has a scored query.

    The columns are `label` (sorted), `queries`, each `recall@K`, `map@r` and `r_precision`.
    """
    check_distance(distance)
    cutoffs = read_cutoffs(k)
    rows, row_labels, queries = read_sets(embeddings, labels, gallery, gallery_labels)
    names, classes = number_classes(row_labels)
    scored = _has_match(classes, queries)

    order = np.argsort(row_keys(rows))
    order = order[np.lexsort((classes[order], order >= queries))]
    rows, classes, scored = DISTANCES[distance](rows[order]), classes[order], scored[order[:queries]]

    per_query = _retrieve(Similarity(rows, distance == "euclidean"), classes, queries, cutoffs)
    per_query = {name: values[scored] for name, values in per_query.items()}
    scores = {name: math.fsum(values.tolist()) / len(values) for name, values in per_query.items()}
    if nmi:
        scores["nmi"] = normalised_mutual_information(classes, kmeans(rows, len(names)))
    scores |= {"queries": int(scored.sum()), "queries_left_out": int((~scored).sum())}

    present, group, sizes = np.unique(classes[:queries][scored], return_inverse=True, return_counts=True)
    columns = {name: np.bincount(group, values) / sizes for name, values in per_query.items()}
    return scores, {"label": names[present], "queries": sizes, **columns}


def check_distance(distance: object) -> None:
    if not isinstance(distance, str) or distance not in DISTANCES:
        raise unknown("distance", str(distance), DISTANCES)


def _has_match(classes: Integers, queries: int) -> NDArray[np.bool_]:
    if queries == len(classes):
        found, cause = np.bincount(classes)[classes] > 1, "every label occurs only once"
    else:
        found, cause = np.isin(classes[:queries], classes[queries:]), "none of their labels is in the gallery"
    if not found.any():
        raise InputError(f"No query has a match: {cause}. Items of one class must share a label.")
    return found


def _retrieve(similarity: Similarity, classes: Integers, queries: int, cutoffs: list[int]) -> dict[str, Floats]:
    """Each query's retrieval scores; meaningless for a query without a match."""
    best, average_precision, r_precision = np.empty((3, queries))
    depth = min(max(cutoffs, default=1), len(classes))

    def read(tally: Tally) -> None:
        ranks, matches = tally.ranks(), np.maximum(tally.counts, 1)
        retrieved = ranks <= matches[:, None]
        precision = np.arange(1, ranks.shape[1] + 1) / ranks
        best[tally.queries] = ranks[:, 0]
        # Summed left to right, so that the padding after a row cannot change its rounding.
        average_precision[tally.queries] = (precision * retrieved).cumsum(axis=1)[:, -1] / matches
        r_precision[tally.queries] = retrieved.sum(axis=1) / matches

    Search(similarity, classes, queries, depth).finish(read)
    recalls = {f"recall@{cutoff}": (best <= min(cutoff, depth)).astype(np.float64) for cutoff in cutoffs}
    return {**recalls, "map@r": average_precision, "r_precision": r_precision}
