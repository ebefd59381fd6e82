"""Class-balanced batches, each a pure function of the seed and the step."""

import numpy as np

from dmlbench.data.task import Rows
from dmlbench.errors import InputError
from dmlbench.streams import stream


class BalancedSampler:
    """Draws classes without replacement, and `per_class` different rows from each.

    A smaller class gives all that it has, and further classes fill the batch. No row is repeated in a
    batch, since a row paired with itself is a positive that teaches nothing.
    """

    def __init__(self, labels: Rows, batch_size: int, per_class: int, replacement: bool = False) -> None:
        """With `replacement`, as in some papers' code, classes and rows may both come up more than once."""
        self._batch_size, self._per_class, self._replacement = batch_size, per_class, replacement
        self._by_class = np.argsort(labels, kind="stable")
        _, self._starts, self._sizes = np.unique(labels[self._by_class], return_index=True, return_counts=True)
        self._shares = np.minimum(self._sizes, per_class)
        if (largest := self._shares.sum()) < batch_size and not replacement:
            raise InputError(
                f"A batch of {batch_size} cannot be filled: {len(self._sizes):,} training classes at per_class ="
                f" {per_class} give at most {largest:,} rows. Lower batch_size or raise per_class."
            )

    def batch(self, seed: int, step: int) -> Rows:
        random = stream(seed, "batch", step)
        if self._replacement:
            drawn = random.integers(len(self._sizes), size=self._batch_size // self._per_class).repeat(self._per_class)
            return self._by_class[self._starts[drawn] + random.integers(self._sizes[drawn])]
        classes = random.permutation(len(self._sizes))
        classes = classes[: np.searchsorted(self._shares[classes].cumsum(), self._batch_size) + 1]
        sizes = self._sizes[classes]
        owner = np.repeat(np.arange(len(classes)), sizes)
        place = np.arange(len(owner)) - np.repeat(sizes.cumsum() - sizes, sizes)
        # Sorting by owner plus a fraction shuffles every class's members at once.
        shuffled = place[np.argsort(owner + random.random(len(owner)) / 2)]
        kept = place < self._shares[classes][owner]
        return self._by_class[(self._starts[classes][owner] + shuffled)[kept][: self._batch_size]]
