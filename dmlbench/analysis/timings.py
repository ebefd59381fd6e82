"""Kernel times as tables, one per machine and size of class."""

import pandas as pd

from dmlbench.analysis.table import Table

_HEADER = ["loss", "kind", "batch", "dim", "median ms", "IQR ms", "/ floor", "peer / ours", "peak MiB", ""]
_FORMATS = {"median_ms": ".3f", "iqr_ms": ".3f", "floor_ratio": ".2f", "peer_ratio": ".1f", "peak_mib": ".1f"}
_NOTES = [
    "A fused loss has a hand-written gradient; expect the same formula on plain autograd to be slower.",
    "The floor is forward and backward of normalising the rows and multiplying them, in plain torch.",
]


def timing_tables(timings: pd.DataFrame) -> list[Table]:
    return [
        Table(
            f"{hardware or 'Hardware not recorded'}, threads: {threads}, rows a class: {per_class}",
            _HEADER,
            _cells(rows),
            _NOTES,
        )
        for (hardware, threads, per_class), rows in timings.groupby(["hardware", "threads", "per_class"], sort=False)
    ]


def _cells(rows: pd.DataFrame) -> list[list[str]]:
    return [
        [row["loss"], row["kind"], str(row["batch"]), str(row["dim"])]
        + ["" if pd.isna(row[column]) else format(row[column], digits) for column, digits in _FORMATS.items()]
        + [row.get("note", "")]
        for row in rows.to_dict("records")
    ]
