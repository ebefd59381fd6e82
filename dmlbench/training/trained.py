"""A stored run's model, ready to embed new images as the run embedded its test images."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from dmlbench.config.settings import PROTOCOL_DEFAULTS
from dmlbench.data.catalog import CATALOG
from dmlbench.data.images import open_colour
from dmlbench.data.own.photos import as_shown, open_photo
from dmlbench.data.resize import centre, resize_shorter_side
from dmlbench.errors import InputError
from dmlbench.files import user_path
from dmlbench.models.backbone import Backbone, BackboneSpec
from dmlbench.models.colours import Colours
from dmlbench.models.embedder import Embedder
from dmlbench.models.parts import build_backbone, build_head
from dmlbench.models.weights import resolve_backbone
from dmlbench.store.lookup import damaged, find_run
from dmlbench.store.record import Record

_BATCH = 16
# The benchmarks of photos are scored without regard to an orientation tag. These images are as a viewer shows them.
_DRAWINGS = ("glyphs", "omniglot", "palettes")


class TrainedModel(Embedder):
    """Calling it takes uint8 pixels of (batch, height, width[, 3]), or features if the run had no backbone."""

    def __init__(self, backbone: Backbone | Colours | None, head: nn.Module | None, record: Record) -> None:
        super().__init__(backbone, head)
        self.record = record

    @torch.inference_mode()
    def embed(self, images: Iterable[str | Path | Image.Image]) -> NDArray[np.float32]:
        """A row for each file or Pillow image. Only an MLP head normalises them."""
        if not isinstance(self.backbone, Backbone | Colours):
            raise InputError("This model learned from saved features. Call it on a tensor of those.")
        images = [] if isinstance(images, str | Path | Image.Image) else list(images)
        if not images or not all(isinstance(image, str | Path | Image.Image) for image in images):
            raise InputError("Pass a list of one file or Pillow image, or more.")
        batches = (
            np.stack([self._view(image) for image in images[at : at + _BATCH]]) for at in range(0, len(images), _BATCH)
        )
        device = next(self.backbone.buffers()).device
        return torch.cat([self(torch.from_numpy(batch).to(device)) for batch in batches]).cpu().numpy()

    def _view(self, image: str | Path | Image.Image) -> NDArray[np.uint8]:
        protocol, grey = self.record.protocol, self.record.channels == 1
        as_viewed = protocol["dataset"] not in CATALOG or protocol["dataset"] in _DRAWINGS
        if not isinstance(image, Image.Image):
            image = (open_photo if as_viewed else open_colour)(str(user_path(image)))
        elif as_viewed:
            try:
                image = as_shown(image)
            except ValueError as fault:
                raise InputError(f"Cannot use a Pillow image of mode {image.mode}: {fault}.") from None
        side = round(protocol["image_size"] / protocol["centre_crop"])
        resized = resize_shorter_side(image.convert("L" if grey else "RGB"), side, protocol["interpolation"])
        return centre(resized, protocol["image_size"])


def load_model(
    folder: str | Path,
    loss: str,
    seed: int | None = None,
    *,
    dataset: str | None = None,
    protocol: str | None = None,
    weights: str | Path = "pretrained",
) -> TrainedModel:
    """A run's model, on the CPU and in evaluation mode.

    A backbone that the run did not train is not stored with it. It comes from the hub, or from the file `weights`.
    """
    run, record = find_run(folder, loss, seed, dataset, protocol)
    try:
        state = {
            name.removeprefix("model."): own
            for name, own in load_file(run / "weights.safetensors").items()
            if name.startswith("model.")
        }
    except (OSError, SafetensorError):
        raise damaged(run, "weights.safetensors") from None
    with torch.random.fork_rng(devices=[]):
        backbone = _backbone(record, state, str(weights)) if record.channels else None
        first_layer = state.get("head.weight", state.get("head.0.weight"))
        head = None if first_layer is None else build_head(first_layer.shape[1], PROTOCOL_DEFAULTS | record.protocol)
    model = TrainedModel(backbone, head, record)
    model.load_state_dict(model.state_dict() | state)
    return model.eval()


def _backbone(record: Record, state: dict[str, Any], weights: str) -> Backbone | Colours:
    name, size = record.protocol["backbone"], record.protocol["image_size"]
    if any(key.startswith("backbone.") for key in state):
        spec = BackboneSpec(name, record.channels, size)
    elif weights == "pretrained" and record.written["weights_from"] == "file":
        raise InputError(f"This run took the weights of {name} from a file. Pass it as weights=FILE.")
    elif (spec := resolve_backbone(name, weights, record.channels, size)).weights != record.protocol["weights"]:
        raise InputError(f"{spec.file} does not hold the weights that this run used. Pass those as weights=FILE.")
    return build_backbone(spec, record.environment["precision"])
