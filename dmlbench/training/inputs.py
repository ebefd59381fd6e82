"""The tensors that a model is fed: cached features, or views of images."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from dmlbench.data.augment import DRAWS_PER_IMAGE, crop_and_flip
from dmlbench.data.image_cache import CachedImages
from dmlbench.data.pair_sampler import PairSampler
from dmlbench.data.resize import centre
from dmlbench.data.sampler import BalancedSampler
from dmlbench.data.task import Rows
from dmlbench.streams import stream
from dmlbench.training.job import Job, sampler_of

# Fetching tiny images one by one is a tenth of a step.
_MOST_BYTES_IN_MEMORY = 2**26

Key = TypeVar("Key")
Loaded = TypeVar("Loaded")


class Inputs:
    def __init__(self, job: Job) -> None:
        self._job = job
        settings, task = job.settings, job.task
        self._in_memory: NDArray[Any] | None = None
        if task.features is not None:
            self._in_memory = task.features
        elif job.on_features:
            shards = [cache.open(shard).get_tensor("features") for cache in job.caches for shard in cache.shards]
            self._in_memory = np.concatenate(shards)
        else:
            self._images = CachedImages(job.caches)
            if len(task.labels) * task.channels * settings.image_size**2 <= _MOST_BYTES_IN_MEMORY:
                self._in_memory = self.plain(np.arange(len(task.labels))).numpy()

    @cached_property
    def _sampler(self) -> BalancedSampler | PairSampler:
        """The untrained baseline needs none, and so may run on data too small for a batch."""
        return sampler_of(self._job.task, self._job.settings)

    def plain(self, rows: Rows) -> Tensor:
        """The view that is scored."""
        if self._in_memory is not None:
            return torch.from_numpy(self._in_memory[rows])
        size = self._job.settings.image_size
        return torch.from_numpy(np.stack([centre(self._images[row], size) for row in rows.tolist()]))

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        """The inputs and labels of a training step. They depend on the seed and the step alone."""
        job = self._job
        rows = job.task.train[self._sampler.batch(job.seed, step)]
        labels = torch.from_numpy(job.task.labels[rows])
        if job.settings.augment == "none":
            return self.plain(rows), labels
        draws = stream(job.seed, "augment", step).random((len(rows), DRAWS_PER_IMAGE)).tolist()
        views = [
            crop_and_flip(
                self._whole(row), job.settings.image_size, job.settings.min_crop_area, own, job.settings.interpolation
            )
            for row, own in zip(rows.tolist(), draws, strict=True)
        ]
        return torch.from_numpy(np.stack(views)), labels

    def picture(self, row: int) -> Image.Image:
        """For showing to a person."""
        return self._job.task.image(row) if self._job.on_features else Image.fromarray(self._images[row])

    def _whole(self, row: int) -> Image.Image:
        if self._job.settings.crop_from == "original":
            return self._job.task.image(row)
        return Image.fromarray(self._images[row])


def prefetched(load: Callable[[Key], Loaded], keys: Iterable[Key], threads: int) -> Iterator[Loaded]:
    """`map`, run a bounded way ahead. Threads are enough: Pillow decodes and resizes outside the GIL."""
    if threads == 0:
        yield from map(load, keys)
        return
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Loaded]] = deque()
        for key in keys:
            ahead.append(pool.submit(load, key))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
