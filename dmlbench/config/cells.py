"""A suite's grid, spelt out: each dataset with each loss, and each value of whatever is swept."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

from dmlbench.config.datasets import dataset_name
from dmlbench.config.settings import Settings
from dmlbench.config.spec import BASELINE, LossSpec, spec_text
from dmlbench.config.suite import Suite
from dmlbench.errors import InputError, unknown

MOST_CELLS = 10_000

Sweep = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Cell:
    """`dataset` is NAME[=PATH]."""

    dataset: str
    loss: LossSpec
    settings: Settings


def cells_of(
    suite: Suite,
    overrides: Mapping[str, Any],
    sweep: Sweep,
    resolve: Callable[[LossSpec], LossSpec],
    varies_with: Callable[[LossSpec, str], bool],
) -> list[Cell]:
    """`resolve` finds a plug-in's code. `varies_with` says whether a loss has an argument, or learns at a rate."""
    if both := sorted(sweep.keys() & overrides.keys()):
        raise InputError(f"{both[0]} is both set and swept. Leave one out.")
    grid = [
        (entry, resolve(suite.spec_of(label, dataset_name(entry))))
        for entry in suite.datasets
        for label in suite.losses
    ]
    sweeps = [{**suite.sweep_of(spec, dataset_name(entry), overrides), **sweep} for entry, spec in grid]
    if any(sweeps) and "split" not in suite.settings:
        # Whoever sweeps is choosing, and test classes must not steer that.
        overrides = {"split": "validation", **overrides}
    cells: list[Cell] = []
    used: set[str] = set()
    for (entry, spec), swept in zip(grid, sweeps, strict=True):
        own = {key: values for key, values in swept.items() if varies_with(spec, key)}
        used |= own.keys()
        for values in _combinations(own, len(cells)):
            settings = {key: value for key, value in values.items() if key in Settings.model_fields}
            chosen = suite.settings_of(dataset_name(entry), spec, {**overrides, **settings})
            # As the settings read them, so that 1e-3 and 0.001 are one variant.
            values |= {key: chosen.model_dump(mode="json")[key] for key in settings}
            cells.append(Cell(entry, variant(spec, values), chosen))
    for key in sorted({key for swept in sweeps for key in swept} - used):
        if key in Settings.model_fields:
            raise InputError(f"Sweeping {key} would change none of these losses.")
        raise InputError(
            f"None of these losses has the argument {key}. {unknown('setting', key, Settings.model_fields)}"
        )
    return cells


def variant(spec: LossSpec, values: Mapping[str, Any], remark: str = "") -> LossSpec:
    """The loss with those of `values` that are its arguments, labelled as in `triplet [lr=0.01, margin=0.2]`."""
    if spec.name == BASELINE or not (values or remark):
        return spec
    own = {key.removeprefix("loss."): value for key, value in values.items() if key not in Settings.model_fields}
    of_miner = {key.removeprefix("miner."): own.pop(key) for key in list(own) if key.startswith("miner.")}
    miner = spec.miner and replace(spec.miner, arguments=spec.miner.arguments | of_miner)
    arguments, remark = spec.arguments | own, remark or ", ".join(f"{key}={value}" for key, value in values.items())
    text = spec_text(spec.name, arguments)
    return replace(spec, label=f"{spec.label} [{remark}]", arguments=arguments, text=text, miner=miner)


def _combinations(sweep: Sweep, earlier: int) -> Iterator[dict[str, Any]]:
    for key, values in sweep.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"The sweep of {key} must be a list of one value or more, not {values!r}.")
    if earlier + prod(map(len, sweep.values())) > MOST_CELLS:
        raise InputError(f"The sweep has over {MOST_CELLS:,} variants. Use fewer values, or `dmlbench tune`.")
    return (dict(zip(sweep, values, strict=True)) for values in product(*sweep.values()))
