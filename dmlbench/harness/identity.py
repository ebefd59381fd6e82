"""How a run was made, which decides whether it is reused, and whether an earlier one is stale."""

import os
import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from dmlbench import losses
from dmlbench.config.settings import Method, Protocol
from dmlbench.config.spec import BASELINE
from dmlbench.harness.arguments import owns_proxies
from dmlbench.source import source_digest
from dmlbench.store.record import Record
from dmlbench.training.hardware import device_name
from dmlbench.training.job import Job

_LIBRARIES = ("torch", "torchvision", "timm", "numpy", "scipy", "pot", "pillow", "matplotlib")
# These pick other numerical kernels, which round differently.
_KERNEL_SWITCHES = (
    "ATEN_CPU_CAPABILITY",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_CORETYPE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
)


class Identifier:
    """Reads the source and the libraries' versions once, so make a new one for each command."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._code = cache(source_digest)
        self._libraries = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}

    def describe(self, job: Job, suite: str) -> Record:
        task, settings = job.task, job.settings
        modules = [*worker_modules(job), "dmlbench.data.load", task.reader]
        data = {"dataset": task.dataset, "data": task.fingerprint, "altered": task.altered, "k": list(task.k)}
        resolved = {"backbone": job.backbone.name, "weights": job.backbone.weights}
        environment = {
            "device": self._device.partition(":")[0],
            "hardware": device_name(self._device),
            "threads": settings.threads,
            "precision": settings.precision,
            "kernel_switches": {name: os.environ[name] for name in _KERNEL_SWITCHES if name in os.environ},
            "libraries": self._libraries,
            "caches": [shards.folder.name for shards in job.caches],
            "code": self._code(*modules),
        }
        protocol = data | settings.group(Protocol) | resolved
        weights = settings.weights if settings.weights in ("pretrained", "random") else "file"
        written = {"suite": suite, "spec": job.loss.text, "weights_from": weights}
        return Record(job.loss.label, job.seed, protocol, _method(job), environment, task.folder, modules, written)

    def stale(self, latest: Sequence[Record], planned: Sequence[Record]) -> list[bool]:
        """Mark a row whose code, libraries or data have changed, or whose loss has since run with other settings."""
        methods = {(record.protocol_id, record.loss): record.method for record in [*latest, *planned]}
        data = {_origin(record): record.protocol["data"] for record in [*latest, *planned]}
        asked = {record.name for record in planned}
        return [
            record.name not in asked
            and (
                record.environment["code"] != self._code(*record.modules)
                or record.environment["libraries"] != self._libraries
                or record.protocol["data"] != data[_origin(record)]
                or record.method != methods[record.protocol_id, record.loss]
            )
            for record in latest
        ]


def worker_modules(job: Job) -> list[str]:
    """With all that they import, the code that a worker runs for this job."""
    loss = [] if job.loss.name == BASELINE else [losses.REGISTRY[job.loss.name].module]
    images = [type(job.caches[0]).__module__, job.task.parts[0].opener.__module__] if job.caches else []
    return ["dmlbench.training.run", *images, *loss]


def _method(job: Job) -> dict[str, Any]:
    """A rate that nothing learns at is left out, so that changing it outdates nothing."""
    if job.loss.name == BASELINE:
        return {"loss": BASELINE}
    rates = job.settings.group(Method)
    if job.on_features:
        rates["backbone_lr"] = None
    if not owns_proxies(job.loss):
        rates["proxy_lr"] = None
    return {"loss": job.loss.name, "arguments": job.loss.arguments} | rates


def _origin(record: Record) -> tuple[object, ...]:
    return record.data_folder, *(record.protocol.get(name) for name in ("dataset", "split", "fold"))
