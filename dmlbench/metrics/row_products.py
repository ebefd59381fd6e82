"""Each row's product with each other row, by NumPy or oneDNN. Ranks are exact with either."""

import sys
from collections.abc import Callable

import numpy as np

from dmlbench.vectors import Floats

Product = Callable[[Floats, Floats], Floats]

# Multiplications below which oneDNN's set-up costs more than it saves.
WORTHWHILE = 2**30


def numpy_product(left: Floats, right: Floats) -> Floats:
    return left @ right.T


def onednn_product(left: Floats, right: Floats) -> Floats:
    import torch

    from dmlbench.products import product

    return product(torch.from_numpy(left), torch.from_numpy(right).T).numpy()


def quickest_product(rows: Floats) -> Product:
    """oneDNN uses AVX-512 where OpenBLAS may not, but it is not worth waiting for torch to load."""
    torch = sys.modules.get("torch")
    if torch is None or len(rows) * rows.size < WORTHWHILE:
        return numpy_product
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return numpy_product
    # Process-wide settings can make oneDNN round its inputs to fewer bits, which voids the error bound.
    probe = np.eye(128, dtype=np.float32) * np.float32(1 + 2**-20)
    return onednn_product if np.array_equal(onednn_product(probe, probe), probe * probe) else numpy_product
