"""Tables as people save them: any common separator, decimal commas, a title line, blank rows, any letter case."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dmlbench.errors import InputError

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 30
_LONGEST_HEADER = 2**22
_BLOCK = 2**22
_NO_NUMBER = ("", "-", "−", "na", "n/a", "#n/a", "nan", "null")


class NoHeaderError(InputError):
    """No line names the required columns."""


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
        text = self.cells[column]
        commas = text.str.contains(",")
        if commas.any() and (points := text.str.contains(".", regex=False)).any():
            self.refuse(commas, column, f"has a comma, and line {points.idxmax()} has a point. Use one decimal mark")
        values = _to_numbers(text)
        self.refuse(values.isna() & ~text.str.lower().isin(_NO_NUMBER), column, "is not a number")
        return values if percent else values.mask(text.str.endswith("%"), values / 100)

    def matrix(self, columns: list[str], decimal_mark: str) -> NDArray[np.floating]:
        """These columns, which must be full of numbers. They are converted as one, however many they are."""
        cells = pd.Series(self.cells[columns].to_numpy().ravel(), dtype=str)
        foreign = cells.str.contains("," if decimal_mark == "." else ".", regex=False)
        values = _to_numbers(cells)
        for faulty, reason in (
            (foreign, f"does not fit the other numbers, whose decimal mark is {decimal_mark!r}"),
            (values.isna(), "is not a finite number"),
        ):
            if faulty.any():
                row, place = divmod(int(faulty.argmax()), len(columns))
                self.refuse(pd.Series(True, self.cells.index[row:]), columns[place], reason)
        return values.mask(cells.str.endswith("%"), values / 100).to_numpy(np.float64).reshape(-1, len(columns))

    def whole_numbers(self, column: str) -> "pd.Series[int]":
        self.refuse(
            ~self.cells[column].str.fullmatch(r"\d+([.,]0{1,2})?"), column, "is not a whole number in plain digits"
        )
        return self.numbers(column).astype(np.int64)

    def choices(self, column: str, known: Collection[str]) -> "pd.Series[str]":
        text = self.cells[column].str.lower()
        self.refuse(~text.isin(known), column, f"is none of {', '.join(filter(None, known))}")
        return text

    def refuse_empty(self, columns: Iterable[str]) -> None:
        for column in columns:
            self.refuse(self.cells[column] == "", column, "is empty. Fill it in, or remove the line")

    def refuse(self, faulty: "pd.Series[bool]", column: str, reason: str) -> None:
        if faulty.any():
            line = faulty.index[faulty][0]
            raise InputError(f"{self.file}, line {line}: {column} = {self.cells[column][line]!r} {reason}.")


def read_sheet(file: Path, required: Collection[str], optional: Collection[str] = ()) -> Sheet:
    """The header must name the `required` columns, and each row fill them, apart from the `optional` ones."""
    header = read_header(file, required)
    sheet = Sheet(file, pd.concat(part.cells for part in sheets_of(file, header)))
    sheet.refuse_empty(column for column in required if column not in optional)
    return sheet


def read_header(file: Path, required: Collection[str]) -> Header:
    with _opened(file) as text:
        return find_header(file, iter(lambda: text.readline(_LONGEST_HEADER), ""), required)


def sheets_of(file: Path, header: Header, characters: int = _BLOCK) -> Iterator[Sheet]:
    """The rows in parts, none of them empty."""
    parts = (parse_block(file, header, *block) for block in blocks(file, header, characters))
    filled = (part for part in parts if len(part.cells))
    if (first := next(filled, None)) is None:
        raise InputError(f"{file} has a header, but no rows.")
    yield first
    yield from filled


def blocks(file: Path, header: Header, characters: int = _BLOCK) -> Iterator[tuple[int, list[str]]]:
    """The lines below the header, in runs that end outside quotes, each with the number of lines before it."""
    with _opened(file) as text:
        before = len(list(islice(text, header.line + 1)))
        while lines := text.readlines(characters):
            quotes = sum(line.count('"') for line in lines if '"' in line)
            while quotes % 2 and (line := text.readline()):
                lines.append(line)
                quotes += line.count('"')
            yield before, lines
            before += len(lines)


def parse_block(file: Path, header: Header, before: int, lines: list[str]) -> Sheet:
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    width, rows = len(header.names), {}
    try:
        for row in reader:
            line = before + reader.line_num
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"{file}, line {line} has {len(row)} cells, and the header {width}."
                    f" Put quotes around a cell that holds {header.separator!r}."
                )
            rows[line] = [cell.strip() for cell in row[:width]] + [""] * (width - len(row))
    except csv.Error as fault:
        raise InputError(f"{file}, line {before + reader.line_num}: {fault}. Check its quotes.") from None
    # Joining two files repeats the header.
    kept = {line: row for line, row in rows.items() if any(row) and not _is_header(row, header.names)}
    cells = pd.DataFrame(list(kept.values()), list(kept), header.names, dtype=str)
    return Sheet(file, cells.drop(columns="", errors="ignore"))


def count_lines(file: Path, most: int) -> int:
    """Stops soon after `most`, so that a huge file is not read to its end."""
    count = 0
    with _opened(file) as text:
        while count <= most and (block := text.read(_BLOCK)):
            count += block.count("\n")
    return count


def read_text(file: Path) -> str:
    with _opened(file) as text:
        return text.read()


@contextmanager
def _opened(file: Path) -> Iterator[TextIO]:
    try:
        with file.open(encoding="utf-8-sig") as text:
            yield text
    except UnicodeDecodeError:
        raise InputError(f"{file} is not text in UTF-8. Save it as 'CSV UTF-8'.") from None
    except OSError as fault:
        raise InputError(f"Cannot read {file}: {fault.strerror}.") from None


def find_header(file: Path, lines: Iterable[str], required: Collection[str]) -> Header:
    """The first line that some separator splits into names with all the required ones among them."""
    nearest: list[str] = []
    for number, line in enumerate(islice(filter(None, lines), _MOST_TITLE_LINES)):
        for separator in _SEPARATORS:
            names = [column_name(cell) for cell in line.split(separator)]
            if set(required) <= set(names):
                if twice := [name for name, count in pd.Series(names).value_counts().items() if name and count > 1]:
                    raise InputError(f"{file} has two columns named {twice[0]!r}. Remove or rename one.")
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                if set(required) <= set(names := [column_name(cell) for cell in cells]):
                    return Header(number, separator, names)
            nearest = max(nearest, names, key=lambda found: len(set(required) & set(found)))
    absent = next(name for name in required if name not in nearest)
    raise NoHeaderError(f"{file} has no column {absent!r}. Its header must name {', '.join(required)}.")


def column_name(cell: str) -> str:
    # numpy.savetxt starts its header with a #.
    name = re.sub(r"\s+", "_", cell.strip().lstrip("#").strip().strip('"').strip().lower())
    return "" if name.startswith("unnamed:") else name


def _to_numbers(text: "pd.Series[str]") -> "pd.Series[float]":
    """NaN for all but finite numbers."""
    plain = text.str.replace("−", "-").str.removesuffix("%").str.strip().str.replace(",", ".")
    plain = plain.where(plain.str.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"), "nan")
    # Python's own parser, which gives back every bit that was written.
    values = pd.Series(np.fromiter(map(float, plain.tolist()), float), text.index)
    return values.where(np.isfinite(values))


def _is_header(row: list[str], names: list[str]) -> bool:
    return names[-1] in row[-1].lower().replace(" ", "_") and [column_name(cell) for cell in row] == names
