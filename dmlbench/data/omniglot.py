"""Omniglot (Lake et al., 2015). The background alphabets train, and the evaluation alphabets test."""

from pathlib import Path

import pandas as pd

from dmlbench.data.images import open_grey
from dmlbench.data.manifest import Manifest, innermost, list_alteration, require
from dmlbench.errors import InputError

_ORIGINAL = 32_460, "f80b338903dc9abe"
_DRAWERS = 20


def read(folder: Path) -> Manifest:
    rows = []
    for split, name in (("train", "images_background"), ("test", "images_evaluation")):
        half = innermost(require(folder, name))
        for character in sorted(half.glob("*/character*")):
            label = f"{character.parent.name}/{character.name}"
            rows += [(str(file), label, split, file.name) for file in sorted(character.glob("[!.]*.png"))]
    table = pd.DataFrame(rows, columns=["path", "label", "split", "file"])
    # The folders are the list. Whole classes may be left out on purpose, but a gap in one is a lost file.
    if missing := int((_DRAWERS - table["label"].value_counts()).clip(lower=0).sum()):
        raise InputError(
            f"{missing:,} images are missing from {folder}: every Omniglot character has {_DRAWERS}."
            " Unpack the archives again, or remove the incomplete characters."
        )
    return Manifest(
        table.drop(columns="file"),
        list_alteration(table.drop(columns="path"), *_ORIGINAL),
        lambda probe: bool((probe[["width", "height"]] == 105).all(axis=None)),
        open_grey,
    )
