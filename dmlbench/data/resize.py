"""The view of an image that is scored: shorter side resized, then the centre cut out."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]


def resize_shorter_side(image: Image.Image, side: int, interpolation: str = "bilinear") -> Pixels:
    """Height x width, with a last axis of channels if the image has colour."""
    shorter = min(image.size)
    size = (side * image.width // shorter, side * image.height // shorter)
    return np.asarray(image.resize(size, Image.Resampling[interpolation.upper()]))


def centre(pixels: Pixels, size: int) -> Pixels:
    top, left = (round((extent - size) / 2) for extent in pixels.shape[:2])
    return pixels[top : top + size, left : left + size]
