"""The state that training changes: model, loss and optimiser."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from dmlbench import losses
from dmlbench.config.spec import BASELINE
from dmlbench.files import atomic
from dmlbench.models.backbone import Backbone
from dmlbench.models.embedder import Embedder
from dmlbench.models.head import Head
from dmlbench.streams import stream
from dmlbench.training.job import Job


class Learner(nn.Module):
    def __init__(self, job: Job, device: str, feature_width: int = 0) -> None:
        super().__init__()
        self.job, self.device = job, device
        settings, trains = job.settings, job.loss.name != BASELINE
        self._reseed("backbone")
        backbone = None if job.on_features else Backbone(job.backbone, settings.precision)
        self._reseed("head")
        head = Head(feature_width if backbone is None else backbone.width, settings.dim) if trains else None
        self.model = Embedder(backbone, head)
        self._reseed("loss")
        self.loss = losses.create(job.loss.name, **job.loss.arguments) if trains else nn.Identity()
        self.to(device)
        backbone_lr = settings.lr if settings.backbone_lr is None else settings.backbone_lr
        self._rates = backbone_lr, settings.lr, settings.proxy_lr
        groups: list[dict[str, Any]] = [
            {"params": list(self.model.backbone.parameters()), "weight_decay": settings.weight_decay},
            {"params": list(self.model.head.parameters()), "weight_decay": settings.weight_decay},
            {"params": list(self.loss.parameters())},
        ]
        self.optimiser = torch.optim.Adam(groups, fused=True)

    def step(self, step: int, inputs: Tensor, labels: Tensor) -> Tensor:
        """Take one step of Adam, and return the loss before it."""
        settings = self.job.settings
        drops = sum(step >= epoch * self.job.steps_per_epoch for epoch in settings.lr_drop_epochs)
        for group, rate in zip(self.optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * settings.lr_drop**drops
        self._reseed("step", step)
        value = self.loss(self.model(inputs.to(self.device)), labels)
        self.optimiser.zero_grad()
        value.backward()
        self.optimiser.step()
        return value.detach()

    def save_weights(self, file: Path) -> None:
        _write(file, self.state_dict())

    def save_checkpoint(self, file: Path, curve: Tensor) -> None:
        """The schedule and the random streams follow from the step, which is the length of `curve`."""
        moments = {
            f"optimiser.{index}.{name}": tensor
            for index, state in self.optimiser.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        _write(file, self.state_dict() | moments | {"curve": curve})

    def load_checkpoint(self, file: Path) -> Tensor:
        """Restore the state, and return the loss curve so far."""
        tensors = load_file(file)
        self.load_state_dict({name: tensors[name] for name in self.state_dict()})
        parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            if key.startswith("optimiser."):
                _, index, name = key.split(".")
                # Fused Adam walks raw memory, so a moment must be laid out like its channels-last weight.
                laid_out = tensor if name == "step" else torch.empty_like(parameters[int(index)]).copy_(tensor)
                moments.setdefault(int(index), {})[name] = laid_out
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        return tensors["curve"]

    def _reseed(self, purpose: str, step: int = 0) -> None:
        seed = int(stream(self.job.seed, purpose, step).integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.cuda.manual_seed(seed)


def _write(file: Path, tensors: dict[str, Tensor]) -> None:
    with atomic(file) as temporary:
        temporary.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))
