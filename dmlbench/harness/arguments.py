"""From a loss as it was named to one that can be built: its code, and every argument."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, count
from typing import Any

import torch

from dmlbench import losses
from dmlbench.config.settings import Settings
from dmlbench.config.spec import BASELINE, LossSpec, parse_spec, spec_text
from dmlbench.errors import InputError, unknown
from dmlbench.losses.plugins.building import (
    SUPPLIED,
    build,
    definition_of,
    parameters_of,
    takes_any_keyword,
    takes_mined_tuples,
)
from dmlbench.losses.plugins.importing import PluginError, running
from dmlbench.losses.plugins.locating import installed_losses, named_plugin, object_plugin

Loss = str | Callable[..., Any]


class Resolver:
    """Finds the code of plug-ins, once each. `labels` names the given losses, of which some may be Python objects."""

    def __init__(self, given: Sequence[Loss] | Loss | None = None, miner: str | None = None) -> None:
        self._named = cache(named_plugin)
        self._miner = None if miner is None else parse_spec(miner)
        self._objects: dict[str, LossSpec] = {}
        self._mined = False
        given = [given] if isinstance(given, str) or callable(given) else given
        self.labels = None if given is None else [self._adopt(loss) if callable(loss) else loss for loss in given]

    def __call__(self, spec: LossSpec) -> LossSpec:
        spec = self._with_code(self._objects.get(spec.label, spec), "loss")
        if self._miner and spec.plugin and not spec.miner:
            self._mined = True
            spec = replace(spec, label=f"{spec.label} + {self._miner.label}", miner=self._miner)
        if spec.miner and not spec.plugin:
            raise InputError(f"{spec.label} is built in, and mines by its own arguments. Remove its miner.")
        return replace(spec, miner=self._with_code(spec.miner, "miner")) if spec.miner else spec

    def refuse_idle_miner(self) -> None:
        if self._miner and not self._mined:
            raise InputError(
                "--miner serves plug-in losses, and none is without a miner here. A built-in loss mines by its own"
                " arguments, as in 'triplet(mining=hard)'."
            )

    def _adopt(self, loss: Callable[..., Any]) -> str:
        named = loss.func if isinstance(loss, partial) else loss
        stem = getattr(named, "__name__", type(named).__name__)
        stem = stem if stem.isidentifier() else "unnamed"
        labels = chain([stem], (f"{stem}_{number}" for number in count(2)))
        label = next(label for label in labels if label not in (*self._objects, *losses.REGISTRY, BASELINE))
        self._objects[label] = LossSpec(label, label, {}, spec_text(stem, _literals(loss)), plugin=object_plugin(loss))
        return label

    def _with_code(self, spec: LossSpec, kind: str) -> LossSpec:
        if spec.plugin or (kind == "loss" and spec.name in (*losses.REGISTRY, BASELINE)):
            return spec
        if spec.label.startswith(("=", "+", "-", "@")):
            raise InputError(f"A spreadsheet would run the name {spec.label!r} as a formula. Start it with ./")
        target = spec.name
        if ":" not in target:
            if kind == "miner":
                raise InputError(f"Name a miner with its module, as in pytorch_metric_learning.miners:{target}.")
            installed = installed_losses()
            if target not in installed.names:
                raise unknown("loss", target, [*losses.REGISTRY, *sorted(installed.names)])
            target = f"{installed[target].module}:{installed[target].attr}"
        return replace(spec, plugin=self._named(target, spec.folder))


def _literals(loss: object) -> dict[str, Any]:
    """What tells one instance of a class from another in a table."""
    held = (
        loss.keywords if isinstance(loss, partial) else {} if isinstance(loss, type) else getattr(loss, "__dict__", {})
    )
    return {name: value for name, value in held.items() if _is_scalar(value) and name[0] != "_" and name != "training"}


def _is_scalar(value: object) -> bool:
    return type(value) in (bool, int, float, str)


def complete_spec(spec: LossSpec, num_classes: int, dim: int) -> LossSpec:
    """Check a loss by building it, and spell out its arguments so that a record holds them all."""
    if spec.name == BASELINE:
        if spec.arguments:
            raise InputError(f"{BASELINE} is the untrained baseline, and takes no arguments.")
        return replace(spec, label=BASELINE)
    if spec.plugin:
        return _checked_plugin(spec, num_classes, dim)
    whole = with_sizes(spec, num_classes, dim)
    build(whole)
    defaults = {name: each.default for name, each in parameters_of(definition_of(spec)).items()}
    return replace(whole, arguments=defaults | whole.arguments)


def with_sizes(spec: LossSpec, num_classes: int, dim: int) -> LossSpec:
    """With the sizes that its constructor asks for. For a plug-in, call this within `running`."""
    sizes = dict(zip(SUPPLIED, (num_classes, dim, dim), strict=True))
    definition = definition_of(spec)
    parameters = parameters_of(definition)
    # With a default, a plug-in's `dim` is as likely to be an axis.
    supplied = {
        name: size
        for name, size in sizes.items()
        if name in parameters and not (name == "dim" and parameters[name].default in (-1, 0, 1))
    }
    for name in spec.arguments:
        if name in supplied:
            raise InputError(f"{spec.label}: leave {name} out. It is supplied, to fit the labels and the embeddings.")
        if name not in parameters and not takes_any_keyword(definition):
            raise unknown(f"{spec.name} argument", name, parameters)
    # A base class's defaults are left out, as its subclass may pass others.
    own = inspect.signature(definition).parameters if spec.plugin and parameters else {}
    defaults = {
        name: each.default
        for name, each in own.items()
        if _is_scalar(each.default) and each.kind != each.POSITIONAL_ONLY
    }
    arguments = defaults | spec.arguments | supplied
    if not takes_any_keyword(definition):
        for name, parameter in parameters.items():
            if parameter.default is parameter.empty and name not in arguments:
                raise InputError(f"{spec.label} needs the argument {name}. Write '{spec.name}({name}=...)'.")
    try:
        json.dumps(arguments, sort_keys=True)
    except TypeError as fault:
        raise InputError(f"{spec.label}: an argument cannot be recorded. {fault}.") from None
    return replace(spec, arguments=arguments, miner=spec.miner and with_sizes(spec.miner, num_classes, dim))


def _checked_plugin(spec: LossSpec, num_classes: int, dim: int) -> LossSpec:
    """Arguments that do not fit are bad input. Any other exception is left to fail the plug-in's own runs."""
    whole = None
    try:
        with running(spec):
            whole = with_sizes(spec, num_classes, dim)
            if whole.miner and not takes_mined_tuples(build(replace(whole, miner=None))):
                raise InputError(f"{spec.label}: the loss must take the miner's output as its third argument.")
            build(whole)
    except PluginError as fault:
        if isinstance(fault.__cause__, InputError):
            raise fault.__cause__ from None
        if whole is None or "unexpected keyword argument" in str(fault.__cause__):
            raise InputError(f"Cannot build {spec.label}. {fault}") from None
    assert whole is not None
    return whole


def parameter_names(spec: LossSpec) -> list[str]:
    if spec.name == BASELINE:
        return []
    with running(spec):
        return list(parameters_of(definition_of(spec)))


def varies_with(spec: LossSpec, key: str) -> bool:
    """Whether a setting outside the protocol, or an argument, can change this loss's runs."""
    owner, _, argument = key.rpartition(".")
    if owner == "miner":
        return spec.miner is not None and varies_with(spec.miner, f"loss.{argument}")
    has_it = argument in spec.arguments or argument in parameter_names(spec)
    if key not in Settings.model_fields:
        return has_it and owner in ("", "loss")
    if has_it and key not in SUPPLIED:
        raise InputError(
            f"{key} is both a setting and an argument of {spec.label}. For the argument, write loss.{key}."
        )
    return key != "proxy_lr" or spec.plugin is not None or "num_classes" in parameter_names(spec)


def settings_for(spec: LossSpec, settings: Settings) -> Settings:
    """With those that the loss's class lists in `run_with`, where neither the suite nor the command gave them."""
    if spec.name == BASELINE:
        return settings
    with running(spec):
        definition = definition_of(spec)
        own = getattr(definition.func if isinstance(definition, partial) else definition, "run_with", {})
    if not isinstance(own, Mapping):
        raise InputError(f"The run_with of {spec.label} must be a dictionary, such as {{'distance': 'euclidean'}}.")
    fitted = Settings.layered(own, settings.model_dump(exclude_unset=True)) if own else settings
    if fitted.distance != own.get("distance", fitted.distance):
        raise InputError(
            f"{spec.label} learns {own['distance']} distances, so distance = {fitted.distance!r} would score what it"
            " never trained. Leave distance out."
        )
    return fitted


def has_parameters(spec: LossSpec, dim: int) -> bool:
    with torch.random.fork_rng(devices=[]), suppress(PluginError), running(spec):
        return any(each.requires_grad for each in build(with_sizes(spec, 2, dim)).parameters())
    return False


def may_learn(completed: LossSpec) -> bool:
    """Whether the loss may have parameters of its own."""
    return completed.plugin is not None or "num_classes" in completed.arguments


def needs_pairs(completed: LossSpec) -> bool:
    """Whether the loss is known to learn nothing from a batch without two rows of one class."""
    return completed.plugin is None and completed.name != BASELINE and "dim" not in completed.arguments
