"""A small network for small images, trained from scratch."""

from torch import nn


def convnet(channels: int, image_size: int) -> tuple[nn.Module, int]:
    """Strided 3x3 convolutions down to at most 4x4 positions. Returns the network and its output width."""
    layers: list[nn.Module] = []
    while image_size > 4:
        width = 64 if layers else 32
        layers += [
            nn.Conv2d(channels, width, 3, 2, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        ]
        channels, image_size = width, (image_size + 1) // 2
    return nn.Sequential(*layers, nn.Flatten()), channels * image_size**2
