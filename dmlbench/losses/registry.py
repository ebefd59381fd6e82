"""The names of the losses. A loss's module is imported only when that loss is asked for."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dmlbench.errors import InputError, unknown

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Entry:
    """Where a loss's class lives, and what it does in one line."""

    module: str
    class_name: str
    summary: str

    def load(self) -> type[nn.Module]:
        return getattr(import_module(self.module), self.class_name)


REGISTRY: dict[str, Entry] = {
    name: Entry(f"dmlbench.losses.{name}", class_name, summary)
    for name, class_name, summary in [
        ("contrastive", "Contrastive", "Pulls positive pairs together, pushes negatives past a margin"),
        ("ot_contrastive", "OTContrastive", "Contrastive, on the pairs that optimal transport picks"),
        ("triplet", "Triplet", "Keeps positives nearer than negatives, by a margin"),
        ("structured", "Structured", "Repairs each query's ranking, without a margin"),
        ("histogram", "Histogram", "Separates the histograms of positive and negative similarities"),
        ("proxy_histogram", "ProxyHistogram", "Histogram, between rows and one proxy per class"),
        ("proxy_contrastive", "ProxyContrastive", "Squared contrastive, between rows and class proxies"),
        ("margin", "Margin", "Keeps sampled pairs on their side of a boundary learned per class"),
        ("sampled_triplet", "SampledTriplet", "Triplet on squared distances, with one sampled triplet per row"),
        ("sampled_contrastive", "SampledContrastive", "Contrastive, on the two pairs of each sampled triplet"),
        ("multi_similarity", "MultiSimilarity", "Weighs each row's pairs softly, by how hard they are"),
        ("proxy_anchor", "ProxyAnchor", "Each class proxy pulls its own rows and pushes the others, softly"),
        ("supcon", "SupCon", "A softmax over the batch, with each row's positives as its targets"),
        ("arcface", "ArcFace", "A softmax over class proxies, with a margin on the angle"),
        ("threshold", "Threshold", "dlib's: matches within a Euclidean distance, the nearest non-matches beyond it"),
        ("siamese", "Siamese", "Squared contrastive on Euclidean distances, over sampled pairs"),
    ]
}


def create(name: str, /, **arguments: Any) -> nn.Module:
    """The loss of that name, to be called as `loss(embeddings, labels)`."""
    if not isinstance(name, str) or name not in REGISTRY:
        raise unknown("loss", str(name), REGISTRY)
    loss_class = REGISTRY[name].load()
    parameters = inspect.signature(loss_class).parameters
    for argument in arguments:
        if argument not in parameters:
            raise unknown(f"{name} argument", argument, parameters)
    missing = [key for key, p in parameters.items() if p.default is p.empty and key not in arguments]
    if missing:
        example = ", ".join(f"{key}=..." for key in missing)
        raise InputError(f"The loss {name} needs {' and '.join(missing)}. Pass {example}.")
    return loss_class(**arguments)
