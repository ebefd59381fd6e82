"""The model that a run trains."""

from torch import Tensor, nn


class Embedder(nn.Module):
    """A backbone and a head. Either is left out: the backbone on cached features, the head untrained."""

    def __init__(self, backbone: nn.Module | None, head: nn.Module | None) -> None:
        super().__init__()
        self.backbone = nn.Identity() if backbone is None else backbone
        self.head = nn.Identity() if head is None else head

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.backbone(inputs))
