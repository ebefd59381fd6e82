import numpy as np
import pytest
import torch

from dmlbench.data.palettes import draw
from dmlbench.models.colours import Colours, cielab, dominant_colours
from dmlbench.models.mlp import MLP

RED, GREEN, BLUE, WHITE = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]
MOSAICS = torch.from_numpy(np.stack([draw(f"{palette}/0") for palette in range(5)]))


def test_cielab_gives_the_known_values_of_the_srgb_primaries_under_d65():
    colours = torch.tensor([RED, GREEN, BLUE, WHITE, [0, 0, 0], [119] * 3], dtype=torch.uint8)
    known = [
        [53.24, 80.09, 67.2],
        [87.73, -86.18, 83.18],
        [32.3, 79.19, -107.86],
        [100, 0, 0],
        [0, 0, 0],
        [50.03, 0, 0],
    ]
    np.testing.assert_allclose(cielab(colours), known, atol=0.03)


@pytest.mark.parametrize("counts", [[64], [40, 24], [30, 20, 13, 1]])
def test_flat_colours_are_found_with_their_shares(counts):
    painted = torch.tensor([BLUE, WHITE, RED, GREEN][: len(counts)], dtype=torch.uint8)
    [colours], [shares] = dominant_colours(painted.repeat_interleave(torch.tensor(counts), 0).view(1, 8, 8, 3))
    assert (64 * shares).tolist() == counts + [0] * (6 - len(counts))
    np.testing.assert_allclose(colours[: len(counts)], cielab(painted), atol=1e-9)


def test_features_ignore_the_order_of_colours_and_of_pixels_and_the_rest_of_the_batch():
    backbone, order = Colours(), torch.randperm(32 * 32, generator=torch.Generator().manual_seed(0))
    features, (colours, shares) = backbone(MOSAICS), dominant_colours(MOSAICS)
    torch.testing.assert_close(backbone.describe(colours.flip(1), shares.flip(1)), features)
    torch.testing.assert_close(backbone(MOSAICS.flatten(1, 2)[:, order].view_as(MOSAICS)), features)
    torch.testing.assert_close(backbone(MOSAICS[3:4]), features[3:4])
    torch.testing.assert_close(features.norm(dim=1), torch.ones(5))
    assert torch.pdist(features).min() > 0.5


def test_a_grey_image_is_its_rgb_copy():
    grey = MOSAICS[..., 0]
    assert torch.equal(Colours()(grey), Colours()(torch.stack([grey] * 3, 3)))


def test_the_mlp_has_its_layers_and_a_unit_output():
    head, features = MLP(216, 100, batch_norm=True, dropout=0.5), Colours()(MOSAICS)
    shapes = [tuple(own.shape) for name, own in head.named_parameters() if name.endswith("weight")]
    assert shapes == [(512, 216), (512,), (256, 512), (256,), (100, 256)]
    assert not torch.equal(head(features), head(features))
    assert torch.equal(head.eval()(features), head(features))
    torch.testing.assert_close(head(features).norm(dim=1), torch.ones(5))
