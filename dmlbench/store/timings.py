"""timings.csv: one row per loss, shape and environment."""

from pathlib import Path

import pandas as pd
from filelock import FileLock

from dmlbench.errors import InputError
from dmlbench.files import atomic

TIMINGS = "timings.csv"
TIMINGS_PLOT = "timings.png"
_KEY = ["loss", "batch", "dim", "per_class", "proxies", "device", "hardware", "threads", "torch"]


def check_timings_usable(folder: Path) -> None:
    """Refuse a folder that cannot be written, or whose files of these names are someone else's."""
    if (folder / TIMINGS).exists():
        load_timings(folder)
    elif (folder / TIMINGS_PLOT).exists():
        raise InputError(f"{folder / TIMINGS_PLOT} would be overwritten. Move it away, or choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise InputError(f"Cannot write to {folder}: {fault.strerror}. Choose another --out.") from None


def load_timings(folder: Path) -> pd.DataFrame:
    file = folder / TIMINGS
    try:
        table = pd.read_csv(file, dtype={"loss": str, "per_class": str, "torch": str})
        absent = [column for column in [*_KEY, "median_ms"] if column not in table]
    except ValueError:
        absent = _KEY
    if absent:
        raise InputError(f"{file} has no column {absent[0]!r}. Move it away, or choose another --out.")
    return table


def add_timings(folder: Path, rows: pd.DataFrame) -> None:
    """Earlier rows are kept, except those that these measure again."""
    with FileLock(folder / ".timings.lock"), atomic(folder / TIMINGS) as temporary:
        earlier = [load_timings(folder)] if (folder / TIMINGS).exists() else []
        table = pd.concat([*earlier, rows.round(5)]).drop_duplicates(_KEY, keep="last")
        table.to_csv(temporary, index=False)
