"""In-shop Clothes Retrieval (Liu et al., 2016). The label is the item, which may span several folders."""

from pathlib import Path

import pandas as pd

from dmlbench.data.manifest import Manifest, find, list_alteration, read_columns, require, under
from dmlbench.errors import InputError

_LIST = "list_eval_partition.txt"
_ORIGINAL = 52_712, "d820b05ba068c99e"


def read(folder: Path) -> Manifest:
    listing = require(folder, _LIST)
    # A count and a header come first. They are skipped by their look, as filtered lists often lose one.
    opening = listing.read_bytes().splitlines()
    skip = next((number for number, line in enumerate(opening) if b"/" in line), 0)
    rows = read_columns(listing, {"file": str, "label": str, "split": str}, skip=skip)
    if strays := sorted(set(rows["split"]) - {"train", "query", "gallery"}):
        raise InputError(f"{listing} has the status {strays[0]!r}. Each must be train, query or gallery.")
    rows = rows.sort_values(["label", "file"], ignore_index=True)
    images = find(folder, "Img/img") or require(folder, "img")
    table = rows.assign(path=under(images.parent, rows["file"]))[["path", "label", "split"]]
    return Manifest(table, list_alteration(rows, *_ORIGINAL), _looks_original)


def _looks_original(probe: pd.DataFrame) -> bool:
    """The benchmark's images are 256 pixels on their longer side; img_highres/ is another protocol."""
    return bool((probe[["width", "height"]].max(axis=1) == 256).mean() > 0.9)
