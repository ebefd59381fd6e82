"""The arguments that a loss is built with: those written, those supplied, and its defaults."""

import inspect
from dataclasses import replace

from dmlbench import losses
from dmlbench.config.spec import BASELINE, LossSpec
from dmlbench.errors import InputError, unknown


def complete_spec(spec: LossSpec, num_classes: int, dim: int) -> LossSpec:
    """Check a loss by building it, and spell out its arguments so that a record holds them all."""
    if spec.name == BASELINE:
        if spec.arguments:
            raise InputError(f"{BASELINE} is the untrained baseline, and takes no arguments.")
        return replace(spec, label=BASELINE)
    if spec.name not in losses.REGISTRY:
        raise unknown("loss", spec.name, losses.REGISTRY)
    signature = inspect.signature(losses.REGISTRY[spec.name].load())
    known = {"num_classes": num_classes, "dim": dim}
    supplied = {name: value for name, value in known.items() if name in signature.parameters}
    for name in supplied:
        if name in spec.arguments:
            raise InputError(f"{spec.label}: leave {name} out. It is supplied, to fit the labels and the embeddings.")
    losses.create(spec.name, **spec.arguments | supplied)
    bound = signature.bind(**spec.arguments | supplied)
    bound.apply_defaults()
    return replace(spec, arguments=dict(bound.arguments))


def owns_proxies(completed: LossSpec) -> bool:
    return "num_classes" in completed.arguments
