"""The backbone and the head that a run's settings name."""

from collections.abc import Mapping
from typing import Any

from dmlbench.models.backbone import Backbone, BackboneSpec
from dmlbench.models.colours import COLOURS, Colours
from dmlbench.models.head import Head
from dmlbench.models.mlp import MLP


def build_backbone(spec: BackboneSpec, precision: str) -> Backbone | Colours:
    return Colours() if spec.name == COLOURS else Backbone(spec, precision)


def build_head(width: int, protocol: Mapping[str, Any]) -> Head | MLP:
    if protocol["head"] == "mlp":
        return MLP(width, protocol["dim"], protocol["batch_norm"], protocol["dropout"])
    return Head(width, protocol["dim"])
