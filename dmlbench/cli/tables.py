"""The tables that commands print. They are plain text, so no terminal width can cut a number short."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dmlbench.analysis.summary import summarise
from dmlbench.harness.progress import duration
from dmlbench.store.folder import NMI_PLOT, RECALL_PLOT, RESULTS
from dmlbench.store.table import load_results
from dmlbench.store.timings import TIMINGS, TIMINGS_PLOT

_HEADINGS = {"nmi": "NMI", "map@r": "MAP@R", "r_precision": "R-precision"}


def print_results(asked: pd.DataFrame, out: Path) -> None:
    """The rows that were asked for, with the folder's earlier rows of the same protocols."""
    table = load_results(out)
    for summary in summarise(table[table["protocol"].isin(asked["protocol"])]):
        scores = list(summary.mean.columns)
        header = ["loss", *(_HEADINGS.get(score, score.capitalize()) for score in scores), "runs"]
        rows = [
            [loss, *(summary.percent(loss, score) for score in scores), summary.runs(loss)]
            for loss in summary.mean.index
        ]
        print("", summary.title, *summary.notes, _aligned([header, *rows]), sep="\n")
    print("\nScores are in percent: mean ± standard deviation over seeds.")
    for row in asked[asked["status"] == "failed"].itertuples():
        print(f"Failed, and tried again next time: {row.dataset} {row.loss} seed {row.seed}. {row.error}")
    print(f"Wrote {RESULTS}, {RECALL_PLOT} and {NMI_PLOT} in {out}")


def print_plan(runs: pd.DataFrame) -> None:
    rows = [
        [run["dataset"], run["protocol"], run["loss"], str(run["seed"])]
        + (["reuse", ""] if run["reused"] else ["run", duration(run["seconds"])])
        for run in runs.to_dict("records")
    ]
    print(_aligned([["dataset", "protocol", "loss", "seed", "action", "estimate"], *rows]))
    reused = runs["reused"].sum()
    print(f"\n{len(runs)} runs: {len(runs) - reused} to do, {reused} reused.")
    if images := runs.attrs["images_to_cache"]:
        print(f"{images:,} images to cache first.")
    print(f"Estimated time: {duration(runs.attrs['total_seconds'])}, with --jobs {runs.attrs['jobs']}.")


def print_timings(timings: pd.DataFrame, out: Path) -> None:
    header = ["loss", "kind", "batch", "dim", "median ms", "IQR ms", "/ floor", "peer / ours", "peak MiB", ""]
    formats = {"median_ms": ".3f", "iqr_ms": ".3f", "floor_ratio": ".2f", "peer_ratio": ".1f", "peak_mib": ".1f"}
    rows = [
        [row["loss"], row["kind"], str(row["batch"]), str(row["dim"])]
        + ["" if pd.isna(row[column]) else format(row[column], digits) for column, digits in formats.items()]
        + [row["note"]]
        for row in timings.to_dict("records")
    ]
    first = timings.iloc[0]
    print(f"{first['hardware']}, threads: {first['threads']}, rows a class: {first['per_class']}")
    print(_aligned([header, *rows]))
    print("\nA fused loss has a hand-written gradient; expect the same formula on plain autograd to be slower.")
    print("The floor is forward and backward of normalising the rows and multiplying them, in plain torch.")
    print(f"Wrote {TIMINGS} and {TIMINGS_PLOT} in {out}")


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
