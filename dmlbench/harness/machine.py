"""What a record says of the machine that a run is made on."""

import os
import platform
from dataclasses import dataclass
from importlib.metadata import version
from typing import Self

from dmlbench.training.hardware import choose_precision, device_name

_LIBRARIES = ("torch", "torchvision", "timm", "numpy", "scipy", "pot", "pillow", "matplotlib")
# These pick other numerical kernels, which round differently.
_KERNEL_SWITCHES = (
    "ATEN_CPU_CAPABILITY",
    "DNNL_MAX_CPU_ISA",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_CORETYPE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
)


@dataclass(frozen=True)
class Machine:
    """`device` is "cpu" or "cuda", and `precision` what "auto" means there."""

    device: str
    hardware: str
    precision: str
    kernel_switches: dict[str, str]
    libraries: dict[str, str]

    @classmethod
    def here(cls, device: str) -> Self:
        return cls(
            device.partition(":")[0],
            device_name(device),
            choose_precision("auto", device),
            {name: os.environ[name] for name in _KERNEL_SWITCHES if name in os.environ},
            {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        )
