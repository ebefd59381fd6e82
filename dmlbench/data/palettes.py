"""A built-in dataset: a class is a palette, and an instance is a mosaic of its colours under some light."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dmlbench.data.manifest import Manifest
from dmlbench.files import digest
from dmlbench.streams import stream

# Many classes with few images: from a few hundred palettes, a head learns those and not colour.
_CLASSES, _TRAINING_CLASSES, _PER_CLASS = 2000, 1500, 4
_SIDE, _CELLS, _COLOURS = 32, 14, 3
# The chance that a cell has the image's one stray colour, which is no part of its palette.
_STRAY = 0.2
# Standard deviations: of the logarithms of the exposure and of each channel's gain, and of a pixel's noise.
_EXPOSURE, _CAST, _NOISE = 0.2, 0.05, 4


def read(folder: Path) -> Manifest:
    rows = [
        (f"{palette}/{instance}", f"palette {palette}", "train" if palette < _TRAINING_CLASSES else "test")
        for palette in range(_CLASSES)
        for instance in range(_PER_CLASS)
    ]
    table = pd.DataFrame(rows, columns=["path", "label", "split"])
    # NumPy may change what a generator draws.
    return Manifest(table, opener=draw, renderer=digest([np.__version__]))


def draw(path: str) -> Image.Image:
    """Draw "PALETTE/INSTANCE". Only colour tells the class: the cells and their shares are random."""
    palette, instance = map(int, path.split("/"))
    random = stream(palette, "mosaic", instance)
    colours = np.concatenate(
        [stream(palette, "palette").uniform(0, 255, (_COLOURS, 3)), random.uniform(0, 255, (1, 3))]
    )
    of_cell = np.where(random.random(_CELLS) < _STRAY, _COLOURS, np.arange(_CELLS) % _COLOURS)
    down, across = (np.arange(_SIDE)[:, None] - random.uniform(0, _SIDE, (2, 1, _CELLS))) ** 2
    cells = (down[:, None] + across).argmin(axis=2)
    light = np.exp(random.normal(0, _EXPOSURE) + random.normal(0, _CAST, 3))
    pixels = (colours * light)[of_cell[cells]] + random.normal(0, _NOISE, (_SIDE, _SIDE, 3))
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
