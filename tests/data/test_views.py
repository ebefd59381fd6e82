"""Resizing and augmentation, against torchvision."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import functional

from dmlbench.data.augment import DRAWS_PER_IMAGE, crop_and_flip, crop_box
from dmlbench.data.images import open_colour
from dmlbench.data.resize import centre, resize_shorter_side


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@given(st.integers(10, 90), st.integers(10, 90), st.integers(8, 40), st.integers(0, 9))
def test_the_scored_view_is_torchvisions(width, height, size, border):
    image = noise(width, height)
    expected = functional.center_crop(functional.resize(image, size + border), size)
    assert np.array_equal(centre(resize_shorter_side(image, size + border), size), expected)


@pytest.mark.parametrize(("width", "height", "min_area"), [(500, 375, 0.08), (160, 160, 0.5), (60, 400, 0.3)])
def test_crops_are_distributed_as_torchvisions(width, height, min_area):
    torch.manual_seed(0)
    image = Image.new("L", (width, height))
    theirs = np.array(
        [transforms.RandomResizedCrop.get_params(image, (min_area, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    )
    draws = np.random.default_rng(0).random((2000, DRAWS_PER_IMAGE)).tolist()
    left, top, right, bottom = np.array([crop_box(width, height, min_area, own) for own in draws]).T
    for ours, expected in zip((top, left, bottom - top, right - left), theirs.T, strict=True):
        assert ks_2samp(ours, expected, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("flip", [0.2, 0.8])
def test_a_crop_has_torchvisions_pixels(flip):
    image, draws = noise(70, 50), [0.3] * (DRAWS_PER_IMAGE - 1) + [flip]
    left, top, right, bottom = crop_box(70, 50, 0.08, draws)
    expected = functional.resized_crop(image, top, left, bottom - top, right - left, [24, 24])
    assert np.array_equal(crop_and_flip(image, 24, 0.08, draws), functional.hflip(expected) if flip < 0.5 else expected)


def test_greyscale_photographs_get_three_channels(real_data):
    files = sorted((real_data / "photos").rglob("*.jpg"))
    modes = []
    for file in files:
        with Image.open(file) as image:
            modes.append(image.mode)
    assert modes.count("L") == 2
    assert {centre(resize_shorter_side(open_colour(file), 32), 32).shape for file in files} == {(32, 32, 3)}
