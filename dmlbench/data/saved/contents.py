"""What each reader of saved embeddings returns."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Contents:
    """`arrays` are unchecked, and may hold any of `ARRAYS`. A table also names its columns, used and not."""

    arrays: dict[str, Any]
    dimensions: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()


ARRAYS = ("embeddings", "labels", "split", "gallery", "gallery_labels")
# A table's columns of text, and the arrays that they stand for.
TEXT_COLUMNS = {"label": "labels", "split": "split"}
