"""One direction and seed, in a worker: train unless the weights are there, then score them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from dmlbench.adapt.digits import Digits
from dmlbench.adapt.networks import Networks
from dmlbench.adapt.picture import View, views_of
from dmlbench.adapt.recipe import Recipe
from dmlbench.adapt.scoring import encoded, score
from dmlbench.adapt.training import train
from dmlbench.errors import InputError
from dmlbench.files import atomic
from dmlbench.training.hardware import make_repeatable

STAGES = "before", "after"


@dataclass(frozen=True, eq=False)
class Run:
    """Of each domain, the images to train on and the held-out ones. `description` opens its rows of the table."""

    source: tuple[Digits, Digits]
    target: tuple[Digits, Digits]
    recipe: Recipe
    seed: int
    weights: Path
    pictured: bool
    description: dict[str, Any]


Outcome = dict[str, tuple[dict[str, Any], dict[str, View]]]


def perform(run: Run, device: str, report: Callable[[float], None]) -> Outcome:
    """Each stage's scores, and its views if the run is pictured."""
    make_repeatable(device)
    if not run.weights.exists():
        trained = train(run.source[0], run.target[0].images, run.recipe, run.seed, device, report)
        with atomic(run.weights) as temporary:
            temporary.write_bytes(save({name: own.cpu().contiguous() for name, own in trained.state_dict().items()}))
    networks = Networks(run.recipe.precision).to(device)
    try:
        networks.load_state_dict(load_file(run.weights))
    except SafetensorError:
        raise InputError(f"{run.weights} is damaged. Delete it, and repeat the command.") from None
    gallery, of_source = (encoded(networks.source_encoder, part, device) for part in run.source)
    outcome: Outcome = {}
    for stage, encoder in zip(STAGES, (networks.source_encoder, networks.target_encoder), strict=True):
        seen, held_out = (encoded(encoder, part, device) for part in run.target)
        scores = score(networks.classifier.cpu(), gallery, seen, held_out)
        shown = run.pictured and scores["status"] != "diverged"
        outcome[stage] = scores, views_of(networks.classifier, of_source, held_out) if shown else {}
    return outcome
