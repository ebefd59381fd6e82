"""A pretrained backbone's features of each image, computed once."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dmlbench.data.images import Images
from dmlbench.data.resize import centre, resize_shorter_side
from dmlbench.data.shards import ShardedCache
from dmlbench.models.backbone import Backbone, BackboneSpec

# Few images at a time keep a CPU's activations in its cache.
_BATCH = {"cpu": 16, "cuda": 128}


class FeatureCache(ShardedCache):
    def __init__(
        self, images: Images, spec: BackboneSpec, side: int, interpolation: str, precision: str, device_kind: str
    ) -> None:
        recipe = {
            "backbone": [spec.name, spec.weights],
            "view": [side, interpolation, spec.image_size],
            "precision": [precision, device_kind],
        }
        super().__init__("features", images, recipe)
        self.spec, self.resizing = spec, (side, interpolation)
        self.precision, self.batch = precision, _BATCH[device_kind]

    def compute(self, rows: range, device: str) -> dict[str, NDArray[Any]]:
        backbone = _loaded(self.spec, self.precision, device)
        features = []
        with torch.inference_mode():
            for start in range(0, len(rows), self.batch):
                resized = (resize_shorter_side(self.images[row], *self.resizing) for row in rows[start:][: self.batch])
                pixels = np.stack([centre(image, self.spec.image_size) for image in resized])
                features.append(backbone(torch.from_numpy(pixels).to(device)))
        return {"features": torch.cat(features).cpu().numpy()}


@lru_cache(maxsize=1)
def _loaded(spec: BackboneSpec, precision: str, device: str) -> Backbone:
    return Backbone(spec, precision).to(device).eval()
