"""The built-in dataset: a class is a character, and an instance is a font."""

import unicodedata
from pathlib import Path

import pandas as pd

from dmlbench.data.fonts import CHARACTERS, FONTS, draw, renderer_digest
from dmlbench.data.manifest import Manifest
from dmlbench.files import digest


def read(folder: Path) -> Manifest:
    # Ordered by a hash, so that training, validation and test classes all mix the scripts.
    characters = sorted(CHARACTERS, key=digest)
    rows = [
        (
            f"{font}/{character}",
            unicodedata.name(character),
            "train" if rank < len(characters) // 2 else "test",
        )
        for rank, character in enumerate(characters)
        for font in FONTS
    ]
    return Manifest(pd.DataFrame(rows, columns=["path", "label", "split"]), opener=draw, renderer=renderer_digest())
