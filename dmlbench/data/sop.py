"""Stanford Online Products (Oh Song et al., 2016). A class is one product, and the two lists are the split."""

from pathlib import Path

import pandas as pd

from dmlbench.data.manifest import Manifest, list_alteration, read_columns, require, under

_ORIGINAL = 120_053, "5f794f4776f8086c"
_COLUMNS = {"image_id": int, "class_id": int, "super_class_id": int, "path": str}


def read(folder: Path) -> Manifest:
    root = require(folder, "Ebay_train.txt").parent
    halves = []
    for split in ("train", "test"):
        listing = require(root, f"Ebay_{split}.txt")
        # Filtered lists often lose their header.
        header = int(b"/" not in listing.read_bytes().partition(b"\n")[0])
        halves.append(read_columns(listing, _COLUMNS, skip=header).assign(split=split))
    rows = pd.concat(halves).sort_values(["class_id", "path"], ignore_index=True)
    table = pd.DataFrame(
        {"path": under(root, rows["path"]), "label": rows["class_id"].astype(str), "split": rows["split"]}
    )
    return Manifest(table, list_alteration(rows[["path", "class_id", "split"]], *_ORIGINAL), _looks_original)


def _looks_original(probe: pd.DataFrame) -> bool:
    """Sellers' photographs are of many sizes. Resized copies have one shorter side."""
    return probe[["width", "height"]].min(axis=1).nunique() > 1
