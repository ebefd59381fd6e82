"""The variants of every loss, and batches to try them on."""

import inspect
from dataclasses import dataclass, field

import torch

from dmlbench import losses
from tests.losses import literal

CLASSES = 12


@dataclass
class Variant:
    name: str
    arguments: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.name, *(f"{key}={value}" for key, value in self.arguments.items())])

    @property
    def has_proxies(self):
        return "num_classes" in inspect.signature(losses.REGISTRY[self.name].load()).parameters

    def create(self, x, classes=CLASSES):
        """The loss for embeddings like `x`, always with the same proxies."""
        sizes = {"num_classes": classes, "dim": x.shape[1]} if self.has_proxies else {}
        torch.manual_seed(0)
        loss = losses.create(self.name, **sizes, **self.arguments).to(x.device)
        return loss.double() if x.dtype == torch.float64 else loss

    def run(self, x, labels, classes=CLASSES):
        loss = self.create(x, classes)
        return outputs(loss, x, labels, *loss.parameters())

    def run_literal(self, x, labels, classes=CLASSES):
        """The same from the definition, in float64."""
        proxies = list(self.create(x, classes).double().parameters())
        definition = getattr(literal, self.name)
        return outputs(lambda x, y: definition(x, y, *proxies, **self.arguments), x.double(), labels, *proxies)


VARIANTS = [Variant(name) for name in losses.REGISTRY] + [
    Variant("contrastive", {"pos_margin": 0.7, "neg_margin": 1.3}),
    Variant("ot_contrastive", {"pos_margin": 0.7, "neg_margin": 1.7}),
    Variant("ot_contrastive", {"entropy": 0.3}),
    Variant("triplet", {"mining": "hard"}),
    Variant("triplet", {"mining": "semihard", "margin": 0.3}),
    Variant("structured", {"weighting": "uniform"}),
    Variant("structured", {"relative": False}),
    Variant("histogram", {"bins": 7}),
    Variant("proxy_contrastive", {"margin": 1.5}),
]


def outputs(function, x, labels, *parameters):
    """The value, then the gradients of the rows and of any parameters."""
    x = x.detach().requires_grad_()
    value = function(x, labels)
    return value.detach(), *torch.autograd.grad(value, [x, *parameters])


def clustered(sizes=(4, 4, 4, 4, 4), dim=6, seed=0, dtype=torch.float64, spread=1.0):
    """Overlapping classes of the given sizes, in shuffled order."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    labels = labels[torch.randperm(len(labels), generator=generator)]
    centres = torch.randn(len(sizes), dim, generator=generator, dtype=torch.float64)
    noise = torch.randn(len(labels), dim, generator=generator, dtype=torch.float64)
    return (centres[labels] + spread * noise).to(dtype), labels


def assert_same(got, expected, tolerance=1e-9):
    """Each tensor agrees to within `tolerance` of its largest entry."""
    for ours, theirs in zip(got, expected, strict=True):
        limit = tolerance * max(theirs.abs().max().item(), 1e-3)
        torch.testing.assert_close(ours.cpu().double(), theirs.cpu().double(), rtol=0, atol=limit)
