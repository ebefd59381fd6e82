"""Random streams that depend on (seed, purpose, step) and on nothing that happened before."""

from zlib import crc32

import numpy as np


def stream(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, crc32(purpose.encode()), step])
