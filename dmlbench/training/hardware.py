"""Devices, the precision that suits them, and the switches that make their results repeat."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dmlbench.errors import InputError


def find_devices(wanted: object) -> list[str]:
    """The devices behind "auto", "cpu", "cuda" or "cuda:N".

    "cuda" is every visible GPU of the first one's model, as another model would give a run other bits.
    """
    wanted = str(wanted).strip().lower()
    usable = wanted != "cpu" and torch.cuda.is_available()
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if usable else 0)]
    alike = [gpu for gpu in gpus if device_name(gpu) == device_name(gpus[0])]
    choices = {"auto": alike or ["cpu"], "cpu": ["cpu"], "cuda": alike} | {gpu: [gpu] for gpu in gpus}
    if not choices.get(wanted):
        available = ", ".join(name for name, devices in choices.items() if devices)
        raise InputError(f"This machine has no device {wanted!r}. Choose from: {available}.")
    return choices[wanted]


def device_name(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def choose_precision(wanted: str, device: str) -> str:
    """Take bfloat16 only where the hardware computes in it: emulated, it is many times slower than float32."""
    if wanted != "auto":
        return wanted
    if device == "cpu":
        native = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    else:
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    return "bfloat16" if native else "float32"


def make_repeatable(device: str) -> None:
    """Changes the whole process, so only workers call it."""
    # The same as use_deterministic_algorithms(True), without importing the compiler.
    torch.set_deterministic_debug_mode("error")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if device != "cpu":
        torch.cuda.set_device(device)
        # By default cuDNN rounds float32 convolutions to 10 bits, and the record would be untrue.
        torch.backends.cudnn.allow_tf32 = False


@contextmanager
def lenient_with_loss(embeddings: torch.Tensor) -> Iterator[None]:
    """An operation that cannot repeat only warns, until the gradient is back at `embeddings`.

    The network stays strict, as torch's attention kernels choose their repeatable gradient only then.
    """
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn" if mode else "default")
    embeddings.register_hook(lambda _: torch.set_deterministic_debug_mode(mode))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
