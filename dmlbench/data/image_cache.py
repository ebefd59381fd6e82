"""Images decoded and resized once, then read through memory maps."""

from collections.abc import Iterable

from dmlbench.data.images import Images
from dmlbench.data.resize import Pixels, resize_shorter_side
from dmlbench.data.shards import ShardedCache


class ImageCache(ShardedCache):
    def __init__(self, images: Images, side: int, interpolation: str = "bilinear") -> None:
        super().__init__("images", images, {"side": side, "interpolation": interpolation})
        self.side, self.interpolation = side, interpolation

    def compute(self, rows: range, device: str) -> dict[str, Pixels]:
        return {str(row): resize_shorter_side(self.images[row], self.side, self.interpolation) for row in rows}


class CachedImages:
    """The images of several full caches, as one list."""

    def __init__(self, caches: Iterable[ShardedCache]) -> None:
        shards = [(cache.open(shard), cache.rows(shard)) for cache in caches for shard in cache.shards]
        self._places = [(file, str(row)) for file, rows in shards for row in rows]

    def __getitem__(self, row: int) -> Pixels:
        file, name = self._places[row]
        return file.get_tensor(name)
