"""The array operations that the losses are written in, beyond operators and indexing. They know no loss.

A loss calls them through `xp`, as in the array API standard. A name that ends in _ overwrites its first argument.
"""

import torch
from torch import Tensor

from dmlbench.losses.arrays.on_numpy import NumpyArrays
from dmlbench.losses.arrays.on_torch import Array, Scalar, TorchArrays

__all__ = ["Array", "NumpyArrays", "Scalar", "TorchArrays", "arrays_for"]

_ON_CPU = {dtype: NumpyArrays(dtype) for dtype in (torch.float32, torch.float64)}


def arrays_for(tensor: Tensor) -> TorchArrays:
    """The operations for a float32 or float64 tensor's device."""
    return _ON_CPU[tensor.dtype] if tensor.is_cpu else TorchArrays(tensor.dtype, tensor.device)
