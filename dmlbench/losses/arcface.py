"""The additive angular margin loss of Deng et al. (2019)."""

import math
from typing import ClassVar

from dmlbench.losses import checks
from dmlbench.losses.arrays import Scalar
from dmlbench.losses.core import ProxyLoss, SearchSpace
from dmlbench.losses.pairs import FAR, Pairs
from dmlbench.losses.softmax import log_sum_exp_


class ArcFace(ProxyLoss):
    """The mean cross-entropy of the logits scale · s, where a row's angle θ to its own proxy is widened by
    m = `margin` degrees. Past θ + m = 180° the cosine would rise again, so there s − m · sin m is used.
    """

    search_space: ClassVar[SearchSpace] = {"margin": (0.0, 60.0), "scale": (2.0, 128.0, "log")}

    def __init__(self, num_classes: int, dim: int, margin: float = 28.6, scale: float = 64.0) -> None:
        super().__init__(num_classes, dim)
        self.margin = checks.number("margin", margin, most=180)
        self.scale = checks.positive("scale", scale)

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        xp, size, angle = pairs.xp, len(pairs.matrix), math.radians(self.margin)
        cos_m, sin_m = math.cos(angle), math.sin(angle)
        s = pairs.split(padding=0, hole=FAR)[0]
        # As with distances, a row that lies on its proxy but for rounding is at θ = 0, where sin θ has no slope.
        sine = xp.sqrt_(xp.zero_below_((1 - s) * (1 + s), 16 * xp.eps))
        widens = s >= -cos_m
        own = xp.where(widens, s * cos_m - sine * sin_m, s - angle * sin_m) * self.scale
        own_slopes = xp.where(widens, cos_m + xp.divide(s * sin_m, sine), 1)

        terms = -own
        for rows, block in pairs.blocks():
            block *= self.scale
            terms[rows] += log_sum_exp_(xp, block, 1, own[rows])
        pairs.join(((xp.exp_(-terms) - 1) * own_slopes)[None])
        return xp.total(terms) / size, self.scale / size
