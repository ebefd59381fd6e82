"""t-SNE of both domains together, before and after."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from torch import nn

from dmlbench.adapt.networks import CLASSES
from dmlbench.adapt.scoring import Encoded
from dmlbench.analysis.plots.embeddings import sample_rows, tsne_places, unit_rows
from dmlbench.analysis.plots.style import PALETTE, tiled

SPACES = "logits", "features"
_SOURCE: dict[str, Any] = {"marker": "o", "markerfacecolor": "none", "markeredgewidth": 0.6, "linestyle": ""}
_TARGET: dict[str, Any] = {"marker": "x", "markeredgewidth": 0.9, "linestyle": ""}


@dataclass(frozen=True, eq=False)
class View:
    places: NDArray[Any]
    labels: NDArray[Any]
    is_target: NDArray[np.bool_]

    @classmethod
    def of(cls, source: Encoded, target: Encoded) -> Self:
        rows, labels = zip(
            *(sample_rows({"embeddings": x.numpy(), "labels": y.numpy()}, CLASSES) for x, y in (source, target)),
            strict=True,
        )
        is_target = np.repeat([False, True], list(map(len, labels)))
        return cls(tsne_places(unit_rows(np.concatenate(rows))), np.concatenate(labels), is_target)


@torch.no_grad()
def views_of(classifier: nn.Module, source: Encoded, target: Encoded) -> dict[str, View]:
    """The discriminator sees the logits alone, and retrieval the features."""
    logits = [(classifier(features), labels) for features, labels in (source, target)]
    return dict(zip(SPACES, (View.of(*logits), View.of(source, target)), strict=True))


def draw_views(seed: int, views: dict[str, View], figure: Figure) -> None:
    panels = tiled(figure, f"t-SNE of held-out images of both domains, seed {seed}", list(views), 2.1)
    for axes, view in zip(panels, views.values(), strict=True):
        for digit in range(CLASSES):
            for domain, style in ((~view.is_target, _SOURCE), (view.is_target, _TARGET)):
                axes.plot(*view.places[domain & (view.labels == digit)].T, color=PALETTE[digit], markersize=3, **style)
        axes.set(xticks=[], yticks=[])
    keys = [Line2D([], [], color="black", **style) for style in (_SOURCE, _TARGET)]
    keys += [Line2D([], [], color=colour, marker="s", linestyle="") for colour in PALETTE[:CLASSES]]
    names = ["source", "target", *map(str, range(CLASSES))]
    figure.legend(
        keys, names, loc="outside lower center", ncols=len(keys), frameon=False, columnspacing=0.3, handletextpad=0
    )
