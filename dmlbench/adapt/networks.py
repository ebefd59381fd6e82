"""LeNet, and the discriminator."""

from math import sqrt

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from dmlbench.data.resize import Pixels

CLASSES, FEATURES = 10, 500
_SIDE = 28
_ROWS_AT_ONCE = 500


class Mixed(nn.Sequential):
    """Layers that compute in the given precision, and answer in float32."""

    def __init__(self, precision: str, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.precision = precision

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            return super().forward(input).float()


class Networks(nn.Module):
    """What a run keeps: the encoder before and after adaptation, and the classifier that both feed."""

    def __init__(self, precision: str) -> None:
        super().__init__()
        self.source_encoder, self.target_encoder = _encoder(precision), _encoder(precision)
        self.classifier = nn.Linear(FEATURES, CLASSES)


def _encoder(precision: str) -> Mixed:
    # Pooling before the ReLU gives the same values from a quarter of the work.
    first = nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()
    second = nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()
    encoder = Mixed(precision, *first, *second, nn.Flatten(), nn.Linear(50 * 4 * 4, FEATURES), nn.ReLU())
    return encoder.to(memory_format=torch.channels_last)


def discriminator(precision: str) -> Mixed:
    """From class scores to the log-odds that they are of a target image."""
    return Mixed(precision, nn.Linear(CLASSES, 500), nn.ReLU(), nn.Linear(500, 500), nn.ReLU(), nn.Linear(500, 1))


@torch.no_grad()
def initialise(network: nn.Module, random: np.random.Generator) -> None:
    """Glorot's uniform weights, and zero biases."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            weight = layer.weight
            bound = sqrt(6 / (weight[0].numel() + weight[:, 0].numel()))
            weight.copy_(torch.from_numpy(random.uniform(-bound, bound, tuple(weight.shape))))
            layer.bias.zero_()


def as_input(images: Pixels, device: str) -> Tensor:
    """28 x 28, from 0 to 1."""
    return interpolate(torch.tensor(images)[:, None] / 255, _SIDE, mode="bilinear").to(device)


@torch.no_grad()
def encode(encoder: nn.Module, inputs: Tensor) -> Tensor:
    return torch.cat([encoder(part) for part in inputs.split(_ROWS_AT_ONCE)])
