"""The table and the picture in an output folder."""

from pathlib import Path

import pandas as pd
from filelock import FileLock

from dmlbench.adapt.scoring import SCORES
from dmlbench.errors import InputError
from dmlbench.files import write_table
from dmlbench.sheets import read_sheet

TABLE, PICTURE = "adapt.csv", "adapt.png"
_KEY = ["direction", "seed", "stage", "protocol"]
LEADING_COLUMNS = ["direction", "seed", "stage", "status", *SCORES, "error"]


def check_usable(folder: Path) -> None:
    """Refuse a folder that is a file, or whose files of these names are someone else's."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    if _earlier(folder) is None and (folder / PICTURE).exists():
        raise InputError(f"{folder / PICTURE} would be overwritten. Move it away, or choose another --out.")


def prepare(folder: Path) -> None:
    try:
        (folder / "weights").mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise InputError(f"Cannot write to {fault.filename}: {fault.strerror}. Choose another --out.") from None


def add_rows(folder: Path, rows: pd.DataFrame) -> None:
    """Earlier rows are kept, except those that these measure again."""
    text = rows.astype(object).where(rows.notna(), "").map(str)
    with FileLock(folder / ".adapt.lock"):
        check_usable(folder)
        write_table(folder / TABLE, pd.concat([_earlier(folder), text]).drop_duplicates(_KEY, keep="last"))


def _earlier(folder: Path) -> pd.DataFrame | None:
    if not (folder / TABLE).exists():
        return None
    try:
        cells = read_sheet(folder / TABLE, [*_KEY, "weights"]).cells
        return cells.replace(r"^(\d+),(\d+)$", r"\1.\2", regex=True)  # Decimal commas, from a spreadsheet.
    except InputError:
        raise InputError(
            f"{folder / TABLE} is not a table of `dmlbench adapt`. Move it away, or choose another --out."
        ) from None
