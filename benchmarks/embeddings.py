"""Generated embeddings at the sizes of the real test sets."""

from typing import NamedTuple

import numpy as np


class Size(NamedTuple):
    queries: int
    gallery: int
    classes: int
    k: tuple
    noise: float


# The noise puts Recall@1 between 0.8 and 0.95, where trained models are.
SIZES = {
    "cub": Size(5924, 0, 100, (1, 2, 4, 8), 1.25),
    "cars": Size(8131, 0, 98, (1, 2, 4, 8), 1.2),
    "inshop": Size(14218, 12612, 3985, (1, 10, 20, 30, 40, 50), 0.78),
    "products": Size(60502, 0, 11316, (1, 10, 100, 1000), 0.76),
}


def clustered(name, dim, shrink=1):
    """Unit rows and their labels, followed by a gallery and its labels if the set has one."""
    size, random = SIZES[name], np.random.default_rng(0)
    classes = size.classes // shrink
    basis, centres = (random.standard_normal(shape, np.float32) for shape in ((48, dim), (classes, 48)))
    arrays = []
    for count in filter(None, (size.queries // shrink, size.gallery // shrink)):
        labels = np.concatenate([np.arange(2 * classes) % classes, random.integers(classes, size=count - 2 * classes)])
        labels = random.permutation(labels)
        rows = (centres[labels] + size.noise * random.standard_normal((count, 48), np.float32)) @ basis
        arrays += [rows / np.linalg.norm(rows, axis=1, keepdims=True), labels]
    return arrays
