"""Views of a run's scored embeddings: how similar matches and non-matches are, and t-SNE."""

from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dmlbench.analysis.plots.runs import MATCH, NON_MATCH
from dmlbench.analysis.plots.style import MARKERS, PALETTE, tiled
from dmlbench.store.artifacts import Artifacts
from dmlbench.streams import stream

HISTOGRAM_CLASSES, TSNE_CLASSES, ROWS_PER_CLASS = 60, 10, 20


def draw_similarities(title: str, runs: dict[str, str], folder: Path, figure: Figure) -> None:
    for axes, run in zip(tiled(figure, title, list(runs), 1.8), runs.values(), strict=True):
        rows, labels = sample_rows(Artifacts(folder).embeddings(run), HISTOGRAM_CLASSES)
        rows, pairs = unit_rows(rows), np.triu_indices(len(rows), 1)
        similarity, match = (rows @ rows.T)[pairs], (labels[:, None] == labels)[pairs]
        edges = np.linspace(min(similarity.min(initial=1), 0.9), 1 + 1e-4, 50)
        for chosen, colour, filled in ((match, MATCH, True), (~match, NON_MATCH, False)):
            counts = np.histogram(similarity[chosen], edges)[0]
            axes.stairs(counts / max(1, counts.sum()), edges, color=colour, fill=filled, alpha=0.8, linewidth=1.3)
        axes.set_yticks([])
        axes.locator_params("x", nbins=4)
    figure.supxlabel("cosine similarity of positive pairs (filled) and negative pairs (outline)", fontsize=9)


def draw_tsne(title: str, runs: dict[str, str], folder: Path, distance: str, figure: Figure) -> None:
    for axes, run in zip(tiled(figure, title, list(runs), 2.3), runs.values(), strict=True):
        rows, labels = sample_rows(Artifacts(folder).embeddings(run), TSNE_CLASSES)
        places = tsne_places(unit_rows(rows) if distance == "cosine" else rows)
        for label, colour, marker in zip(np.unique(labels), cycle(PALETTE), cycle(MARKERS), strict=False):
            axes.plot(*places[labels == label].T, marker, color=colour, markersize=3)
        axes.set(xticks=[], yticks=[])


def tsne_places(rows: NDArray[Any]) -> NDArray[Any]:
    from sklearn.manifold import TSNE
    from sklearn.metrics import euclidean_distances

    if len(rows) < 4:
        return np.zeros((len(rows), 2))
    perplexity = min(ROWS_PER_CLASS, (len(rows) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=400, metric="precomputed", init="random", random_state=0)
    return tsne.fit_transform(euclidean_distances(rows))


def sample_rows(stored: dict[str, NDArray[Any]] | None, classes: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Rows of classes drawn at random. The draw depends on the labels alone, so every loss shows the same."""
    if stored is None:
        return np.zeros((0, 1)), np.zeros(0)
    rows, labels = stored["embeddings"], stored["labels"]
    if "gallery" in stored:
        rows, labels = np.concatenate([rows, stored["gallery"]]), np.concatenate([labels, stored["gallery_labels"]])
    random = stream(0, "plots")
    drawn = random.permutation(np.unique(labels))[:classes]
    kept = np.concatenate([random.permutation(np.flatnonzero(labels == label))[:ROWS_PER_CLASS] for label in drawn])
    return rows[kept].astype(np.float64), labels[kept]


def unit_rows(rows: NDArray[Any]) -> NDArray[Any]:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
