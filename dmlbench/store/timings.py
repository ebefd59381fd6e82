"""timings.csv: one row per loss, shape and environment."""

from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from dmlbench.errors import InputError
from dmlbench.files import write_table
from dmlbench.sheets import read_sheet

TIMINGS = "timings.csv"
TIMINGS_PLOT = "timings.png"
_KEY = ["loss", "batch", "dim", "per_class", "proxies", "device", "hardware", "threads", "torch"]
_COUNTS = ("batch", "dim", "proxies", "threads", "rounds")
_AMOUNTS = ("median_ms", "iqr_ms", "floor_ms", "floor_ratio", "peer_ratio", "peak_mib")
_UNSTATED = {"proxies": 0, "threads": 1, "kind": "fused"} | dict.fromkeys(
    ("per_class", "device", "hardware", "torch"), ""
)
_UNSTATED |= dict.fromkeys(_AMOUNTS, float("nan"))


def check_timings_usable(folder: Path) -> None:
    """Refuse a folder that cannot be written, or whose files of these names are someone else's."""
    if (folder / TIMINGS).exists():
        try:
            load_timings(folder)
        except InputError as fault:
            raise InputError(f"{fault} Move it away, or choose another --out.") from None
    elif (folder / TIMINGS_PLOT).exists():
        raise InputError(f"{folder / TIMINGS_PLOT} would be overwritten. Move it away, or choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise InputError(f"Cannot write to {folder}: {fault.strerror}. Choose another --out.") from None


def load_timings(folder: Path) -> pd.DataFrame:
    """Read timings.csv, given it or its folder."""
    sheet = read_sheet(folder if folder.is_file() else folder / TIMINGS, ("loss", "batch", "dim", "median_ms"))
    table = sheet.cells.assign(
        **{name: sheet.numbers(name) for name in _AMOUNTS if name in sheet.cells},
        **{name: sheet.whole_numbers(name) for name in _COUNTS if name in sheet.cells},
    )
    if "floor_ratio" in table:
        sheet.refuse(table["floor_ratio"] <= 0, "floor_ratio", "is not above zero")
    absent: dict[str, Any] = _UNSTATED | {"loss_name": table["loss"].str.partition("(")[0]}
    return table.assign(**{name: value for name, value in absent.items() if name not in table}).reset_index(drop=True)


def add_timings(folder: Path, rows: pd.DataFrame) -> None:
    with FileLock(folder / ".timings.lock"):
        earlier = load_timings(folder) if (folder / TIMINGS).exists() else None
        write_table(folder / TIMINGS, merged_timings(earlier, rows.round(5)))


def merged_timings(earlier: pd.DataFrame | None, rows: pd.DataFrame) -> pd.DataFrame:
    """Earlier rows are kept, except those that these measure again."""
    return pd.concat([earlier, rows]).drop_duplicates(_KEY, keep="last")
