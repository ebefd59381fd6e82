"""How well confidences match outcomes: the expected calibration error, and its plot."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dmlbench.analysis.plots.style import PALETTE, stacked
from dmlbench.vectors import Floats

_BINS = 10


@dataclass(frozen=True, eq=False)
class Reliability:
    """For each of some queries, from `classes` classes, the confidence and whether the first result was right."""

    confidences: Floats
    right: NDArray[np.bool_]
    classes: int

    @property
    def error(self) -> float:
        """The gap between confidence and accuracy in ten bins of equal width, weighted by their queries."""
        counts, confidence, accuracy = self._bins()
        return float(np.average(np.abs(confidence - accuracy), weights=counts))

    def draw(self, title: str, figure: Figure) -> None:
        counts, confidence, accuracy = self._bins()
        curve, bars = stacked(figure, [3.3, 1.3], width=4.4)
        curve.plot((0, 1), (0, 1), color="grey", linestyle="--", linewidth=0.8)
        curve.plot(confidence, accuracy, color=PALETTE[0], marker="o", clip_on=False)
        measured = f"Calibration error {self.error:.3f} on {self.classes:,} held-out classes"
        curve.set(title=f"{title}\n{measured}", ylabel="share of right first results", xlim=(0, 1), ylim=(0, 1))
        bars.bar(confidence, counts, width=0.04, color=PALETTE[0])
        bars.set(xlabel="confidence", ylabel="queries", xlim=(0, 1))

    def _bins(self) -> tuple[NDArray[np.int64], Floats, Floats]:
        places = np.minimum((self.confidences * _BINS).astype(int), _BINS - 1)
        _, bins, counts = np.unique(places, return_inverse=True, return_counts=True)
        return counts, np.bincount(bins, self.confidences) / counts, np.bincount(bins, self.right) / counts
