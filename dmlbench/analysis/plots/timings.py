"""Kernel time against batch size, one panel per width and machine."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dmlbench.analysis.plots.style import Styles, save_plot, side_legend, stacked, styles_of
from dmlbench.store.timings import TIMINGS_PLOT

# Below this batch size the cost of calling torch hides how the work grows.
_FITTED_FROM = 100


def exponent(rows: pd.DataFrame) -> float:
    """The p of time ∝ batch^p, by least squares on the logarithms. NaN without two large enough batches."""
    large = rows[rows["batch"] >= _FITTED_FROM]
    if large["batch"].nunique() < 2:
        return np.nan
    return float(np.polyfit(np.log(large["batch"]), np.log(large["median_ms"]), 1)[0])


def write_timing_plot(folder: Path, timings: pd.DataFrame) -> None:
    save_plot(partial(draw_timings, timings, styles_of(timings)), folder / TIMINGS_PLOT)


def draw_timings(timings: pd.DataFrame, styles: Styles, figure: Figure) -> None:
    groups = list(timings.sort_values("batch", kind="stable").groupby(["hardware", "threads", "per_class", "dim"]))
    heights = [max(3.8, 0.8 + 0.2 * rows["loss"].nunique()) for _, rows in groups]
    for axes, ((hardware, threads, per_class, dim), of_dim) in zip(stacked(figure, heights, 8.5), groups, strict=True):
        lines, names = [], []
        for loss, rows in of_dim.groupby("loss", sort=False):
            power = exponent(rows)
            dashes = "-" if rows["kind"].iloc[0] == "fused" else "--"
            lines += axes.plot(
                rows["batch"], rows["median_ms"], dashes, linewidth=1.2, markersize=4, **styles[str(loss)]
            )
            names.append(str(loss) if np.isnan(power) else f"{loss}, p = {power:.1f}")
        if len(floor := of_dim[of_dim["proxies"] == 0].groupby("batch")["floor_ms"].median().dropna()):
            lines += axes.plot(floor, ":_", color="grey")
            names.append("floor")
        axes.set(xscale="log", yscale="log", ylabel="forward and backward (ms)")
        axes.set_xlabel(f"batch size; time ∝ batch^p from {_FITTED_FROM} rows; dashed is plain autograd")
        axes.set_title(f"dim {dim}, rows a class: {per_class or '?'}, {hardware or '?'}, threads: {threads}")
        batches = sorted(set(of_dim["batch"]))
        axes.set_xticks(batches, [str(batch) for batch in batches])
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        side_legend(axes, lines, names)
