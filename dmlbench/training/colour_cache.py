"""The colour features of each image, computed once. They are keyed apart from the networks', which take far longer."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dmlbench.data.images import Images
from dmlbench.data.resize import centre, resize_shorter_side
from dmlbench.data.shards import ShardedCache
from dmlbench.models.colours import Colours

# Few pixels at a time stay in the CPU's cache.
_PIXELS_AT_ONCE = 2**15


class ColourCache(ShardedCache):
    def __init__(self, images: Images, size: int, side: int, interpolation: str) -> None:
        super().__init__("features", images, {"view": [side, interpolation, size]})
        self.size, self.resizing = size, (side, interpolation)

    def compute(self, rows: range, device: str) -> dict[str, NDArray[Any]]:
        backbone, batch, features = Colours(), max(1, _PIXELS_AT_ONCE // self.size**2), []
        for start in range(0, len(rows), batch):
            resized = (resize_shorter_side(self.images[row], *self.resizing) for row in rows[start:][:batch])
            features.append(backbone(torch.from_numpy(np.stack([centre(image, self.size) for image in resized]))))
        return {"features": torch.cat(features).numpy()}
