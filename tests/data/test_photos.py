"""Every kind of image file comes out as a viewer shows it."""

import struct

import numpy as np
import pytest
from PIL import Image

from dmlbench.data.images import open_colour
from dmlbench.data.own.photos import MOST_PIXELS, open_photo
from dmlbench.errors import InputError

GREY = np.arange(16 * 24).reshape(16, 24) // 2
COLOUR = np.dstack([GREY, 200 - GREY, GREY // 2]).astype(np.uint8)
GREY_AS_COLOUR = np.dstack([GREY] * 3)


def reopened(file, image, **options):
    image.save(file, **options)
    return np.asarray(open_photo(str(file))).astype(int)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("8.png", GREY.astype(np.uint8)),
        ("16.png", (GREY * 257).astype(np.uint16)),
        ("16.pgm", (GREY * 257).astype(np.uint16)),
        ("16.tif", (GREY * 257).astype(">u2")),
        ("float.tif", (GREY / 255).astype(np.float32)),
    ],
)
def test_grey_keeps_its_shades_at_any_depth(tmp_path, name, pixels):
    assert np.array_equal(reopened(tmp_path / name, Image.fromarray(pixels)), GREY_AS_COLOUR)


@pytest.mark.parametrize(("kind", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_a_tiff_whose_zero_is_white_is_not_a_negative(tmp_path, kind, white):
    Image.fromarray(((255 - GREY) * white / 255).astype(kind)).save(file := tmp_path / "film.tif")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, meaning) for meaning in (1, 0))
    file.write_bytes(file.read_bytes().replace(black_is_zero, white_is_zero))
    assert np.array_equal(open_photo(str(file)), GREY_AS_COLOUR)


@pytest.mark.parametrize(("kind", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_a_transparent_shade_is_white_at_any_depth(tmp_path, kind, scale):
    pixels = reopened(tmp_path / "keyed.png", Image.fromarray((GREY * scale).astype(kind)), transparency=7 * scale)
    assert np.array_equal(pixels, np.where(GREY_AS_COLOUR == 7, 255, GREY_AS_COLOUR))


@pytest.mark.parametrize("name", ["ink.jpg", "ink.tif"])
def test_cmyk_is_not_inverted(tmp_path, name):
    ink = Image.frombytes("CMYK", (24, 16), np.dstack([255 - COLOUR, 0 * COLOUR[..., 0]]).tobytes())
    assert np.abs(reopened(tmp_path / name, ink) - COLOUR).max() <= 6


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_drawn_on_nothing_is_black_on_white(tmp_path, mode):
    drawn = np.zeros((16, 24, 4), np.uint8)
    drawn[GREY > 99, 3] = 255
    pixels = reopened(tmp_path / "drawn.png", Image.fromarray(drawn).convert(mode))
    assert np.array_equal(pixels, 255 * (GREY_AS_COLOUR <= 99))


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif"])
def test_exif_turns_own_images_upright(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6  # To be shown a quarter turn clockwise.
    assert np.abs(reopened(tmp_path / name, Image.fromarray(np.rot90(COLOUR)), exif=exif) - COLOUR).max() <= 12
    if name.endswith("jpg"):
        assert open_colour(str(tmp_path / name)).size == (16, 24)


def test_what_cannot_be_shown_rightly_is_named(tmp_path):
    Image.new("F", (4, 4), 7.5).save(tmp_path / "depths.tif")
    Image.new("L", (1, 101)).save(tmp_path / "strip.png")
    Image.fromarray(COLOUR).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-20])
    (tmp_path / "page.jpg").write_text("<html>")
    causes = {"depths.tif": "not from 0 to 1", "strip.png": "100 times", "cut.jpg": "truncated", "page.jpg": "damaged"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            open_photo(str(tmp_path / name))


def test_the_stated_limit_is_the_one_that_pillow_applies_to_the_benchmarks():
    assert MOST_PIXELS == 2 * Image.MAX_IMAGE_PIXELS
