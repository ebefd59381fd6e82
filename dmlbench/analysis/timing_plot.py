"""Kernel time against batch size, one panel per width."""

from pathlib import Path

import numpy as np
import pandas as pd

from dmlbench.analysis.style import panels, styles_of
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
    styles, first = styles_of(timings), timings.iloc[0]
    with panels(folder / TIMINGS_PLOT, timings["dim"].nunique(), width=8.5) as axes_list:
        for axes, (dim, of_dim) in zip(axes_list, timings.groupby("dim"), strict=True):
            for loss, rows in of_dim.groupby("loss", sort=False):
                power = exponent(rows)
                axes.plot(
                    rows["batch"],
                    rows["median_ms"],
                    "-" if rows["kind"].iloc[0] == "fused" else "--",
                    label=str(loss) if np.isnan(power) else f"{loss}, p = {power:.1f}",
                    linewidth=1.2,
                    markersize=4,
                    **styles[str(loss)],
                )
            if len(floor := of_dim[of_dim["proxies"] == 0].groupby("batch")["floor_ms"].median()):
                axes.plot(floor, ":_", color="grey", label="floor")
            axes.set(xscale="log", yscale="log", ylabel="forward and backward (ms)")
            axes.set_xlabel(f"batch size; time ∝ batch^p from {_FITTED_FROM} rows; dashed is plain autograd")
            axes.set_title(f"dim {dim}, {first['hardware']}, threads: {first['threads']}")
            batches = sorted(set(of_dim["batch"]))
            axes.set_xticks(batches, [str(batch) for batch in batches])
            axes.set_xticks([], minor=True)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
            axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
