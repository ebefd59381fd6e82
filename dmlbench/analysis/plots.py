"""Recall@K curves and NMI, one panel per dataset and protocol."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dmlbench.analysis.summary import Summary
from dmlbench.config.spec import BASELINE
from dmlbench.files import atomic
from dmlbench.store.folder import NMI_PLOT, RECALL_PLOT
from dmlbench.store.table import k_of, recall_columns

# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers repeat the distinction.
_COLOURS = {
    BASELINE: "#777777",
    "contrastive": "#0072B2",
    "ot_contrastive": "#56B4E9",
    "triplet": "#D55E00",
    "structured": "#E69F00",
    "histogram": "#009E73",
    "proxy_histogram": "#CC79A7",
}
_OTHER_COLOUR = "#000000"
_MARKERS = "xos^vDP*hp<>"
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}

Styles = dict[str, dict[str, Any]]


def write_plots(folder: Path, summaries: Sequence[Summary]) -> None:
    loss_names = {row.loss: row.loss_name for summary in summaries for row in summary.rows.itertuples()}
    styles = {
        str(loss): {
            "color": _COLOURS.get(str(name), _OTHER_COLOUR),
            "marker": _MARKERS[place % len(_MARKERS)],
        }
        for place, (loss, name) in enumerate(loss_names.items())
    }
    _write(folder / RECALL_PLOT, _recall_panel, summaries, styles)
    _write(folder / NMI_PLOT, _nmi_panel, summaries, styles)


def _write(
    file: Path, panel: Callable[[Axes, Summary, Styles], None], summaries: Sequence[Summary], styles: Styles
) -> None:
    with mpl.rc_context(_STYLE), atomic(file) as temporary:
        figure = Figure((7, 3.8 * len(summaries)), dpi=130, layout="constrained")
        for place, summary in enumerate(summaries, start=1):
            axes = figure.add_subplot(len(summaries), 1, place)
            axes.set_title(summary.title, loc="left", fontsize=10)
            axes.grid(alpha=0.25)
            panel(axes, summary, styles)
        figure.savefig(temporary)


def _recall_panel(axes: Axes, summary: Summary, styles: Styles) -> None:
    columns = recall_columns(summary.mean)
    ks = [k_of(column) for column in columns]
    places = np.arange(len(ks))
    curves = [
        axes.errorbar(
            places,
            100 * summary.mean[columns].loc[loss],
            100 * summary.spread[columns].loc[loss].fillna(0),
            linestyle="--" if loss == BASELINE else "-",
            linewidth=1.2,
            markersize=4,
            capsize=2,
            **styles[loss],
        )
        for loss in summary.mean.index
    ]
    axes.set_xticks(places, [str(k) for k in ks])
    axes.set(xlabel="K", ylabel="Recall@K (%), mean ± sd over seeds")
    labels = [summary.label(loss) for loss in summary.mean.index]
    axes.legend(curves, labels, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _nmi_panel(axes: Axes, summary: Summary, styles: Styles) -> None:
    losses = list(summary.mean.index)
    for place, loss in enumerate(losses):
        seeds = 100 * summary.rows["nmi"][summary.rows["loss"] == loss]
        axes.plot(seeds, np.full(len(seeds), place + 0.25), "|", color=styles[loss]["color"])
        spread = np.nan_to_num(100 * summary.spread["nmi"][loss])
        axes.errorbar(100 * summary.mean["nmi"][loss], place, xerr=spread, capsize=3, **styles[loss])
    axes.set_yticks(range(len(losses)), [summary.label(loss) for loss in losses])
    axes.set(xlabel="NMI (%): mean ± sd, and a tick per seed", ylim=(len(losses) - 0.4, -0.6))
