"""A list of images, and how to decode them."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from dmlbench.errors import InputError

Opener = Callable[[str], Image.Image]


@dataclass(frozen=True)
class Images:
    paths: tuple[str, ...]
    opener: Opener
    fingerprint: str

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> Image.Image:
        return self.opener(self.paths[row])


def open_colour(path: str) -> Image.Image:
    return _open(path, "RGB")


def open_grey(path: str) -> Image.Image:
    return _open(path, "L")


def undecodable(opener: Opener, paths: list[str]) -> dict[str, str]:
    """Why each image that cannot be opened is refused."""
    faults = {}
    for path in paths:
        try:
            opener(path)
        except InputError as fault:
            faults[path] = str(fault)
    return faults


def _open(path: str, mode: str) -> Image.Image:
    try:
        with Image.open(path) as image:
            return image.convert(mode)
    except (OSError, SyntaxError, Image.DecompressionBombError) as fault:
        raise InputError(f"Cannot decode the image {path}: {fault}. Replace it with a whole copy.") from None
