"""What is searched for one loss: its learning rates, and the arguments that it declares."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from dmlbench.config.cells import Cell
from dmlbench.config.settings import Method, Settings
from dmlbench.errors import InputError, unknown
from dmlbench.harness.arguments import parameter_names
from dmlbench.losses.plugins.building import SUPPLIED, definition_of, parameters_of
from dmlbench.losses.plugins.importing import running

# Each rate is searched from the suite's over this factor, to the suite's times it.
_RATE_FACTORS = {"lr": 30, "proxy_lr": 100}


@dataclass(frozen=True)
class Space:
    """`start` holds the suite's own values, which are the first trial."""

    ranges: dict[str, BaseDistribution]
    start: dict[str, Any]


def space_of(cell: Cell, written: Mapping[str, Any], fixed: Collection[str]) -> Space:
    """`written` is the suite's `space` of this loss. Arguments in its SPEC stay as they are, as do the `fixed` keys."""
    loss, settings = cell.loss, cell.settings
    with running(loss):
        definition = definition_of(loss)
        declared, parameters = dict(getattr(definition, "search_space", {})), parameters_of(definition)
    current = {name: each.default for name, each in parameters.items()} | loss.arguments | settings.group(Method)
    rates = {
        rate: [current[rate] / factor, current[rate] * factor, "log"]
        for rate, factor in _RATE_FACTORS.items()
        if current[rate] > 0 and (rate == "lr" or "num_classes" in parameters)
    }
    searched = {key: span for key, span in (rates | declared).items() if key not in {*loss.arguments, *fixed}}
    allowed = [*Method.model_fields, *(name for name in parameter_names(loss) if name not in SUPPLIED), *loss.arguments]
    for key in {**declared, **written}:
        if key not in allowed:
            protocol = " It is part of the protocol, which all losses share: sweep it." * (key in Settings.model_fields)
            raise InputError(f"The search space of {loss.label}: {unknown('rate or argument', key, allowed)}{protocol}")
    searched |= {key: span for key, span in written.items() if key not in fixed}
    if not searched:
        raise InputError(f"Nothing is left to tune for {loss.label}. Leave lr out of --set, or give the loss a space.")
    ranges = {key: _distribution(f"{loss.label}: the search space of {key}", span) for key, span in searched.items()}
    return Space(ranges, {key: current[key] for key in ranges if _holds(ranges[key], current.get(key))})


def _distribution(subject: str, span: object) -> BaseDistribution:
    try:
        match span:
            case {"choices": [_, *_] as choices} if all(isinstance(one, str | int | float | None) for one in choices):
                return CategoricalDistribution(list(choices))
            case [int(low), int(high), *scale] if scale in ([], ["log"]) and not isinstance(low, bool):
                return IntDistribution(low, high, log=bool(scale))
            case [int(low) | float(low), int(high) | float(high), *scale] if scale in ([], ["log"]) and not isinstance(
                low, bool
            ):
                return FloatDistribution(low, high, log=bool(scale))
    except ValueError as fault:
        raise InputError(f"{subject} is not valid: {fault}") from None
    raise InputError(f'{subject} is {span!r}. Write [low, high], [low, high, "log"] or {{ choices = [...] }}.')


def _holds(span: BaseDistribution, value: Any) -> bool:
    if isinstance(span, CategoricalDistribution):
        return value in span.choices
    assert isinstance(span, FloatDistribution | IntDistribution)
    whole = isinstance(span, IntDistribution)
    return isinstance(value, int if whole else int | float) and span.low <= value <= span.high
