"""The state that training changes: model, loss and optimiser."""

import inspect
import random
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from dmlbench.config.spec import BASELINE
from dmlbench.files import atomic
from dmlbench.losses.plugins.building import build
from dmlbench.models.embedder import Embedder
from dmlbench.models.parts import build_backbone, build_head
from dmlbench.streams import stream
from dmlbench.training.adam import Adam
from dmlbench.training.hardware import lenient_with_loss
from dmlbench.training.job import Job
from dmlbench.training.loss_state import (
    containers,
    held_state,
    refuse_unowned_parameters,
    restore_held_state,
    same_items,
)

_STEPS_INSPECTED = 3


class Learner(nn.Module):
    def __init__(self, job: Job, device: str, feature_width: int = 0) -> None:
        super().__init__()
        self.job, self.device = job, device
        settings, trains = job.settings, job.loss.name != BASELINE
        self._reseed("backbone")
        backbone = None if job.on_features else build_backbone(job.backbone, settings.precision)
        self._reseed("head")
        head = build_head(feature_width if backbone is None else backbone.width, dict(settings)) if trains else None
        self.model = Embedder(backbone, head)
        self._reseed("loss")
        self.loss = build(job.loss) if trains else nn.Identity()
        self.to(device)
        self._takes_pairs = settings.sampler == "pairs" and _takes_pairs(self.loss)
        backbone_lr = settings.lr if settings.backbone_lr is None else settings.backbone_lr
        self._optimisers = [
            Adam(self.model.backbone.named_parameters("backbone"), backbone_lr, settings.weight_decay),
            Adam(self.model.head.named_parameters("head"), settings.lr, settings.weight_decay),
            Adam(self.loss.named_parameters("loss"), settings.proxy_lr, 0),
        ]
        self._containers = containers(self.loss)
        self._best: dict[str, Tensor] = {}
        if trains and settings.select == "best_epoch":
            self._best = {f"best/{name}": tensor.clone() for name, tensor in self.state_dict().items()}
            self._best |= {"best score": torch.tensor(-1, dtype=torch.float64), "best step": torch.tensor(0)}

    def step(self, step: int, inputs: Tensor, labels: Tensor) -> Tensor:
        """Take one step of Adam, and return the loss before it."""
        settings = self.job.settings
        drops = sum(step >= epoch * self.job.steps_per_epoch for epoch in settings.lr_drop_epochs)
        self._reseed("step", step)
        embeddings = self.model(inputs.to(self.device))
        with lenient_with_loss(embeddings) if self.job.loss.plugin else nullcontext():
            value = self._loss_and_gradients(step, embeddings, labels)
        for optimiser in self._optimisers:
            optimiser.step(settings.lr_drop**drops)
        return value

    def _loss_and_gradients(self, step: int, embeddings: Tensor, labels: Tensor) -> Tensor:
        listed = {"pairs": torch.arange(len(labels)).view(-1, 2)} if self._takes_pairs else {}
        # The built-in losses read labels on the CPU, which spares a GPU a wait.
        value = self.loss(embeddings, labels.to(self.device) if self.job.loss.plugin else labels, **listed)
        if not isinstance(value, Tensor) or value.numel() != 1:
            got = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise TypeError(f"A loss must return one number as a tensor, and this one returned {got}.")
        # Hand-written losses often return a constant for a batch that has nothing to teach.
        if value.requires_grad:
            if self.job.loss.plugin and step < _STEPS_INSPECTED:
                refuse_unowned_parameters(value, self)
            value.backward()
        elif value != 0:
            raise RuntimeError("The loss has no gradient. Compute it from the embeddings with torch, without detach.")
        return value.detach()

    def keep_if_best(self, score: float, steps_done: int) -> None:
        if score > self._best["best score"]:
            self._best["best score"].fill_(score)
            self._best["best step"].fill_(steps_done)
            for name, tensor in self.state_dict().items():
                self._best[f"best/{name}"].copy_(tensor)

    def select(self) -> int:
        """Go back to the best state that was kept, if any, and return how many steps it had taken."""
        if not self._best.get("best step"):
            return self.job.steps
        self.load_state_dict({name: self._best[f"best/{name}"] for name in self.state_dict()})
        return int(self._best["best step"])

    def save_weights(self, file: Path) -> None:
        _write(file, self.state_dict())

    def save_checkpoint(self, file: Path, curve: Tensor) -> None:
        """The schedule and the random streams follow from the step, which is the length of `curve`.

        A loss whose state no checkpoint can hold gets none: starting again gives the same bits.
        """
        if same_items(containers(self.loss), self._containers):
            _write(file, self._changing() | held_state(self.loss) | {"curve": curve})

    def load_checkpoint(self, file: Path) -> Tensor:
        """Restore the state, and return the loss curve so far."""
        # Not mapped, as the next checkpoint replaces this file.
        saved = load(file.read_bytes())
        for name, tensor in self._changing().items():
            tensor.copy_(saved[name])
        restore_held_state(self.loss, saved, self.device)
        return saved["curve"]

    def _changing(self) -> dict[str, Tensor]:
        moments = {name: own for each in self._optimisers for name, own in each.state.items()}
        of_loss = {name: own.detach() for name, own in self.loss.named_parameters("loss")}
        return self.model.state_dict(prefix="model.") | of_loss | moments | self._best

    def _reseed(self, purpose: str, step: int = 0) -> None:
        seed = int(stream(self.job.seed, purpose, step).integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.cuda.manual_seed(seed)
        if self.job.loss.plugin:
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002 (a plug-in may draw from the global generator)


def _takes_pairs(loss: nn.Module) -> bool:
    return "pairs" in inspect.signature(loss.forward).parameters


def _write(file: Path, tensors: dict[str, Tensor]) -> None:
    with atomic(file) as temporary:
        temporary.write_bytes(save({name: _own_copy(tensor) for name, tensor in tensors.items()}))


def _own_copy(tensor: Tensor) -> Tensor:
    """safetensors refuses tensors that share memory, as a plug-in's tied weights do."""
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
