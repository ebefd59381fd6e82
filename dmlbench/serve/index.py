"""Exact nearest neighbours in a gallery, by the distance that the run was scored with."""

from typing import NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from dmlbench.data.task import Rows
from dmlbench.metrics.geometry import normalised

RESULTS = 10

Vectors = NDArray[np.float32]


class Neighbours(NamedTuple):
    """A line per query, nearest first. Under cosine, `distances` are those between unit vectors."""

    rows: Rows
    similarities: Vectors
    distances: Vectors


class Index:
    """The similarity is the cosine or, if `euclidean`, minus the distance."""

    def __init__(self, gallery: Vectors, euclidean: bool) -> None:
        # FAISS expands squared distances into products, which cancel far from the origin.
        self._centre = gallery.mean(axis=0) if euclidean else None
        self._flat = faiss.IndexFlat(gallery.shape[1], faiss.METRIC_L2 if euclidean else faiss.METRIC_INNER_PRODUCT)
        self._flat.add(self._placed(gallery))

    def nearest(self, queries: Vectors, own: Rows | None = None) -> Neighbours:
        """`own` holds each query's row in the gallery, which is left out of its results."""
        spare = int(own is not None)
        count = min(RESULTS, self._flat.ntotal - spare)
        scores, rows = self._flat.search(self._placed(queries), count + spare)
        if own is not None:
            kept = np.argsort(rows == own[:, None], axis=1, kind="stable")[:, :count]
            scores, rows = np.take_along_axis(scores, kept, 1), np.take_along_axis(rows, kept, 1)
        if self._centre is None:
            cosines = scores.clip(-1, 1)
            return Neighbours(rows, cosines, np.sqrt(2 - 2 * cosines))
        distances = np.sqrt(scores.clip(0))
        return Neighbours(rows, -distances, distances)

    def _placed(self, vectors: Vectors) -> Vectors:
        return (normalised(vectors) if self._centre is None else vectors - self._centre).astype(np.float32)
