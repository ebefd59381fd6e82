"""A head with hidden layers, for features that a linear map cannot sort out."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from dmlbench.models.head import Head

_HIDDEN = (512, 256)


class MLP(nn.Sequential):
    """Two hidden layers with ReLU, and a linear output of unit length."""

    def __init__(self, width: int, dim: int, batch_norm: bool = False, dropout: float = 0.0) -> None:
        layers: list[nn.Module] = []
        for units in _HIDDEN:
            layers += [Head(width, units), nn.BatchNorm1d(units) if batch_norm else nn.Identity()]
            layers += [nn.ReLU(), nn.Dropout(dropout)]
            width = units
        super().__init__(*layers, Head(width, dim))

    def forward(self, features: Tensor) -> Tensor:
        return normalize(super().forward(features))
