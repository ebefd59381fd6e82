"""Recall@K curves and NMI, one panel per dataset and protocol."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmlbench.analysis.style import Styles, panels, styles_of
from dmlbench.analysis.summary import Summary
from dmlbench.config.spec import BASELINE
from dmlbench.store.folder import NMI_PLOT, RECALL_PLOT
from dmlbench.store.table import k_of, recall_columns


def write_plots(folder: Path, summaries: Sequence[Summary]) -> None:
    styles = styles_of(pd.concat(summary.rows for summary in summaries))
    for name, draw in ((RECALL_PLOT, _recall_panel), (NMI_PLOT, _nmi_panel)):
        with panels(folder / name, len(summaries)) as axes_list:
            for axes, summary in zip(axes_list, summaries, strict=True):
                axes.set_title(summary.title)
                draw(axes, summary, styles)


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
