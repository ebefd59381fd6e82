"""A sheet's file as text, with a clear error if it is none."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from dmlbench.errors import InputError

# Characters that are read at a time.
BLOCK = 2**22


def count_lines(file: Path, most: int) -> int:
    """Stops soon after `most`, so that a huge file is not read to its end."""
    count = 0
    with opened(file) as text:
        while count <= most and (block := text.read(BLOCK)):
            count += block.count("\n")
    return count


def read_text(file: Path) -> str:
    with opened(file) as text:
        return text.read()


@contextmanager
def opened(file: Path) -> Iterator[TextIO]:
    try:
        with file.open(encoding="utf-8-sig") as text:
            yield text
    except UnicodeDecodeError:
        raise InputError(f"{file} is not text in UTF-8. Save it as 'CSV UTF-8'.") from None
    except OSError as fault:
        raise InputError(f"Cannot read {file}: {fault.strerror}.") from None
