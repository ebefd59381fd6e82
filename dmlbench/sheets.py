"""Tables as people save them: any common separator, decimal commas, a title line, blank rows, any letter case."""

import csv
import io
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from dmlbench.errors import InputError

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 30
_NO_NUMBER = ("", "-", "na", "n/a", "#n/a", "nan", "null")


@dataclass(frozen=True)
class Header:
    """`line` counts from 0. `names` are in lower case; pandas' index column has an empty one."""

    line: int
    separator: str
    names: list[str]


@dataclass(frozen=True)
class Sheet:
    """`cells` are text, and their index is the line of the file."""

    file: Path
    cells: pd.DataFrame

    def numbers(self, column: str, percent: bool = False) -> "pd.Series[float]":
        """NaN where a cell is empty. A cell that ends in % is a hundredth, unless the column is in `percent`."""
        text = self.cells[column].str.replace("−", "-")
        commas = text.str.contains(",")
        if commas.any() and (points := text.str.contains(".", regex=False)).any():
            self.refuse(commas, column, f"has a comma, and line {points.idxmax()} has a point. Use one decimal mark")
        marked = text.str.endswith("%")
        plain = text.str.removesuffix("%").str.strip().str.replace(",", ".")
        absent = text.str.lower().isin(_NO_NUMBER)
        self.refuse(~absent & ~np.isfinite(pd.to_numeric(plain, errors="coerce")), column, "is not a number")
        # Python's own parser, as it alone gives back every bit that was written.
        values = plain.mask(absent, "nan").map(float).astype(float)
        return values if percent else values.mask(marked, values / 100)

    def whole_numbers(self, column: str) -> "pd.Series[int]":
        self.refuse(
            ~self.cells[column].str.fullmatch(r"\d+([.,]0{1,2})?"), column, "is not a whole number in plain digits"
        )
        return self.numbers(column).astype(np.int64)

    def choices(self, column: str, known: Collection[str]) -> "pd.Series[str]":
        text = self.cells[column].str.lower()
        self.refuse(~text.isin(known), column, f"is none of {', '.join(filter(None, known))}")
        return text

    def refuse(self, faulty: "pd.Series[bool]", column: str, reason: str) -> None:
        if faulty.any():
            line = faulty.index[faulty][0]
            raise InputError(f"{self.file}, line {line}: {column} = {self.cells[column][line]!r} {reason}.")


def read_sheet(file: Path, required: Collection[str], optional: Collection[str] = ()) -> Sheet:
    """The header must name the `required` columns, and each row fill them, apart from the `optional` ones."""
    lines = io.StringIO(read_text(file)).readlines()
    header = find_header(file, lines, required)
    reader = csv.reader(lines[header.line + 1 :], delimiter=header.separator, skipinitialspace=True, strict=True)
    width, rows = len(header.names), {}
    try:
        for row in reader:
            line = header.line + 1 + reader.line_num
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"{file}, line {line} has {len(row)} cells, and the header {width}."
                    f" Put quotes around a cell that holds {header.separator!r}."
                )
            rows[line] = [cell.strip() for cell in row[:width]] + [""] * (width - len(row))
    except csv.Error as fault:
        raise InputError(f"{file}, line {header.line + 1 + reader.line_num}: {fault}. Check its quotes.") from None
    # Joining two files repeats the header.
    kept = {line: row for line, row in rows.items() if any(row) and not _is_header(row, header.names)}
    cells = pd.DataFrame(list(kept.values()), list(kept), header.names, dtype=str).drop(columns="", errors="ignore")
    if cells.empty:
        raise InputError(f"{file} has a header, but no rows.")
    sheet = Sheet(file, cells)
    for column in required:
        if column not in optional:
            sheet.refuse(cells[column] == "", column, "is empty. Fill it in, or remove the line")
    return sheet


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not text in UTF-8. Save it as 'CSV UTF-8'.") from None
    except OSError as fault:
        raise InputError(f"Cannot read {file}: {fault.strerror}.") from None


def find_header(file: Path, lines: Iterable[str], required: Collection[str]) -> Header:
    """The first line that some separator splits into names with all the required ones among them."""
    nearest: list[str] = []
    for number, line in enumerate(islice(filter(None, lines), _MOST_TITLE_LINES)):
        for separator in _SEPARATORS:
            names = [_column_name(cell) for cell in line.split(separator)]
            if set(required) <= set(names):
                if twice := [name for name, count in pd.Series(names).value_counts().items() if name and count > 1]:
                    raise InputError(f"{file} has two columns named {twice[0]!r}. Remove or rename one.")
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                return Header(number, separator, [_column_name(cell) for cell in cells])
            nearest = max(nearest, names, key=lambda found: len(set(required) & set(found)))
    absent = next(name for name in required if name not in nearest)
    raise InputError(f"{file} has no column {absent!r}. Its header must name {', '.join(required)}.")


def _column_name(cell: str) -> str:
    name = re.sub(r"\s+", "_", cell.strip().strip('"').strip().lower())
    return "" if name.startswith("unnamed:") else name


def _is_header(row: list[str], names: list[str]) -> bool:
    return row[-1].lower() == names[-1] and [_column_name(cell) for cell in row] == names
