"""Decodes a user's image as a viewer shows it. The benchmarks' images are decoded as their papers' code does."""

import struct
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from dmlbench.errors import InputError

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_DECODED = ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .ppm .pgm .pbm .pnm .jp2 .avif"
# Images too, so they are refused by name and not skipped as stray files.
_UNSUPPORTED = ".heic .heif .jxl .dng .cr2 .cr3 .nef .arw .dcm .tga"
SUFFIXES = (*_DECODED.split(), *_UNSUPPORTED.split())
# Pillow's own limit, which thus holds for every dataset.
MOST_PIXELS = 178_956_970
# Resizing the shorter side of a thin strip would make it huge.
LONGEST_SHAPE = 100


def open_photo(path: str | BinaryIO) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it is transparent."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            if max(image.size) > LONGEST_SHAPE * min(image.size):
                raise ValueError(f"one side is more than {LONGEST_SHAPE} times the other, which is the limit")
            return as_shown(image)
    except Image.DecompressionBombError:
        raise InputError(f"The image {path} has more than {MOST_PIXELS:,} pixels, the limit. Scale it down.") from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, RuntimeError, struct.error) as fault:
        reason = "it is damaged or of an unsupported kind" if isinstance(fault, UnidentifiedImageError) else fault
        raise InputError(
            f"Cannot use the image {path}: {reason}. Replace or remove it; `dmlbench data` lists all such images."
        ) from None


def as_shown(image: Image.Image) -> Image.Image:
    zero_is_white = image.format == "TIFF" and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
    return _on_white(_eight_bit(ImageOps.exif_transpose(image), zero_is_white))


def _eight_bit(image: Image.Image, zero_is_white: bool) -> Image.Image:
    """Pillow's own conversion clips deep greyscale at 255, and leaves a negative TIFF as it is stored."""
    if image.mode[0] not in "IF":
        return image
    white, values = 1 if image.mode == "F" else 65535, np.asarray(image)
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are not from 0 to {white}, so black and white are unknown")
    shades = np.rint((white - values if zero_is_white else values) * np.float32(255 / white)).astype(np.uint8)
    if image.has_transparency_data:
        shades[values == image.info["transparency"]] = 255
    return Image.fromarray(shades)


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
