"""The histogram loss on proxies, reconstructed from a thesis's abstract."""

from typing import ClassVar

from dmlbench.losses import checks
from dmlbench.losses.arrays import Scalar
from dmlbench.losses.core import ProxyLoss, SearchSpace
from dmlbench.losses.histogram import MOST_BINS, histogram_overlap
from dmlbench.losses.pairs import Pairs


class ProxyHistogram(ProxyLoss):
    """The histogram loss, where a row's own proxy is its positive and every other proxy a negative."""

    search_space: ClassVar[SearchSpace] = {"bins": (4, 400, "log")}

    def __init__(self, num_classes: int, dim: int, bins: int = 10) -> None:
        super().__init__(num_classes, dim)
        self.bins = checks.count("bins", bins, MOST_BINS)

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        return histogram_overlap(pairs, self.bins)
