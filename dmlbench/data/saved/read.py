"""From files of any supported kind to checked embeddings with labels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dmlbench.data.labels import respelt
from dmlbench.data.saved.arrays import read_npy, read_npz, read_pt
from dmlbench.data.saved.contents import Contents
from dmlbench.errors import InputError
from dmlbench.vectors import Floats, read_labels, read_rows

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_ARRAY_READERS = {".npz": read_npz, ".npy": read_npy, ".pt": read_pt, ".pth": read_pt}


@dataclass(frozen=True, eq=False)
class Saved:
    """Labels are text, so that the integer 7 of one file meets the "7" of another."""

    rows: Floats
    labels: list[str]
    split: list[str] | None = None
    gallery: "Saved | None" = None
    dimensions: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()

    def part(self, split: str) -> "Saved":
        kept = np.flatnonzero(np.array(self.split) == split)
        return replace(self, rows=self.rows[kept], labels=[self.labels[row] for row in kept], split=None)


def read_saved(file: Path, labels_file: Path | None = None, advice: str = "Give them with --labels FILE.") -> Saved:
    """`advice` ends the message for a file without labels."""
    contents = _contents(file, "embeddings")
    arrays = contents.arrays
    rows = read_rows(arrays["embeddings"], str(file))
    if labels_file:
        beside = _contents(labels_file, "labels").arrays
        if "split" in beside and "split" in arrays:
            raise InputError(f"Both {file} and {labels_file} have a split. Remove one.")
        arrays = arrays | {"labels": None} | beside
    labels = arrays.get("labels")
    if labels is None:
        raise InputError(f"{labels_file or file} has no array 'labels' and no column 'label'. {advice}")
    gallery, split = None, None
    if "gallery_labels" in arrays and "gallery" not in arrays:
        raise InputError(f"{file} has gallery_labels, but no array named gallery. Rename the gallery's embeddings.")
    if "gallery" in arrays:
        others = read_rows(arrays["gallery"], f"gallery in {file}")
        gallery = Saved(others, _text(arrays.get("gallery_labels"), f"gallery_labels in {file}", len(others)))
    if "split" in arrays:
        split = [cell.lower() for cell in _text(arrays["split"], f"split in {file}", len(rows))]
    labels = _text(labels, str(labels_file or f"labels in {file}"), len(rows))
    if "" in labels or (gallery and "" in gallery.labels):
        raise InputError(f"{labels_file or file} has an empty label. Fill it in, or remove its row.")
    return Saved(rows, labels, split, gallery, contents.dimensions, contents.ignored)


def _contents(file: Path, wanted: str) -> Contents:
    if not file.is_file():
        raise InputError(f"{file} is a folder. Give a file in it." if file.is_dir() else f"There is no file {file}.")
    suffix = file.suffix.lower()
    if suffix in _ARRAY_READERS:
        return _ARRAY_READERS[suffix](file, wanted)
    # Only tables wait for pandas and Arrow to load.
    if suffix in TEXT_SUFFIXES:
        from dmlbench.data.saved.text import read_table

        return read_table(file, wanted)
    if suffix in (".parquet", ".pq"):
        from dmlbench.data.saved.parquet import read_parquet

        return read_parquet(file, wanted)
    raise InputError(f"{file} is not of a kind that can be read. Use .npz, .npy, .pt, .parquet, .csv or .tsv.")


def _text(values: Any, name: str, rows: int) -> list[str]:
    return respelt([str(label).strip() for label in read_labels(values, name, rows)])
