"""A score against one setting or argument."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dmlbench.analysis.comparison import known_metric
from dmlbench.analysis.summary import Summary, differing_settings, shown
from dmlbench.analysis.table import Table, plus_minus
from dmlbench.config.scores import heading
from dmlbench.config.settings import Method, Settings
from dmlbench.config.spec import SUPPLIED, parse_spec, spec_text
from dmlbench.errors import InputError, unknown


@dataclass(frozen=True, eq=False)
class Sweep:
    """A row of `points` is one loss at one value. A `panel` is a dataset whose protocols differ in the key alone."""

    key: str
    metric: str
    points: pd.DataFrame

    def table(self) -> Table:
        rows = [
            [
                row["panel"],
                row["loss"],
                shown(row["value"]),
                plus_minus(row["mean"], row["margin"]),
                row["runs"],
            ]
            for row in self.points.to_dict("records")
        ]
        note = "Scores are in percent: mean ± half of its 95% confidence interval over seeds."
        return Table(
            f"{heading(self.metric)} by {self.key}",
            ["dataset", "loss", self.key, heading(self.metric), "runs"],
            rows,
            [note],
        )


def sweep_of(summaries: list[Summary], key: str, metric: str) -> Sweep:
    everything = pd.concat(summary.rows for summary in summaries)
    key, metric = key.removeprefix("loss."), known_metric(metric, everything)
    rows, methods = [], []
    for summary in summaries:
        panel = _panel(summary, everything, key)
        for loss, runs in summary.by_loss.items():
            if (value := _value(runs.iloc[0], key)) is not None and metric in runs:
                methods.append(_method(runs.iloc[0], key))
                estimate = summary.estimate(loss, metric)
                rows.append(
                    [
                        panel,
                        _series(loss, key),
                        runs["loss_name"].iloc[0],
                        value,
                        estimate.mean,
                        estimate.margin(),
                        summary.runs(loss),
                    ]
                )
    found = pd.DataFrame(rows, columns=["panel", "loss", "loss_name", "value", "mean", "margin", "runs"], dtype=object)
    if found.empty:
        arguments = {name for text in everything.get("arguments", []) for name in json.loads(text or "{}")}
        raise unknown(
            "setting or argument",
            key,
            [*(name for name in Settings.model_fields if name in everything), *sorted(arguments)],
        )
    found["loss"] = _told_apart(found, pd.DataFrame(methods).fillna("unset"))
    if found["value"].map(shown).nunique() < 2:
        raise InputError(
            f"Every run has {key} = {shown(found['value'].iloc[0])}. Vary it with `run --sweep {key}=A,B`."
        )
    if not all(type(value) in (int, float) for value in found["value"]):
        found["value"] = found["value"].map(shown)
    found = found.infer_objects().assign(order=found.groupby(["panel", "loss"], sort=False).ngroup())
    return Sweep(key, metric, found.sort_values(["order", "value"], kind="stable").drop(columns="order"))


def _method(run: "pd.Series[Any]", key: str) -> dict[str, str]:
    """Everything of its method but the key. The sizes that a loss is supplied with follow from the protocol."""
    held = {name: run.get(name) for name in (*Method.model_fields, "plugin")} | _arguments(run)
    return {name: shown(value) for name, value in held.items() if name not in (key, *SUPPLIED)}


def _told_apart(points: pd.DataFrame, methods: pd.DataFrame) -> list[str]:
    """Runs under one label that differ in more than the key are not one curve."""
    varies = methods.groupby([points["panel"], points["loss"]]).transform("nunique") > 1
    return [
        ", ".join([loss, *(f"{name}={value}" for name, value in methods.iloc[row][varies.iloc[row]].items())])
        for row, loss in enumerate(points["loss"])
    ]


def _arguments(run: "pd.Series[Any]") -> dict[str, Any]:
    of_miner = parse_spec(run["miner"]).arguments if run.get("miner") else {}
    return json.loads(run.get("arguments") or "{}") | {f"miner.{name}": value for name, value in of_miner.items()}


def _value(run: "pd.Series[Any]", key: str) -> Any:
    if key not in Settings.model_fields or (key != "dim" and key in _arguments(run)):
        return _arguments(run).get(key)
    value = run.get(key)
    if value is None or pd.isna(value) or value == "":
        return None
    return value.item() if isinstance(value, np.generic) else value


def _panel(summary: Summary, everything: pd.DataFrame, key: str) -> str:
    first = summary.rows.iloc[0]
    varying = differing_settings(everything[everything["dataset"] == summary.dataset])
    # The data's fingerprint covers the split.
    ignored = {key, "split", *(["data"] if key in ("split", "fold") else [])}
    remarks = ["altered copy"] * bool(first["altered"]) + [f"{first.get('split', 'test')} classes"] * (key != "split")
    remarks += ["best epoch"] * (first.get("select") == "best_epoch" and key != "select")
    remarks += [f"{name} = {shown(first[name])}" for name in varying if name not in ignored]
    return ", ".join([summary.dataset, *remarks])


def _series(label: str, key: str) -> str:
    """The label without what it says of the key."""
    base, swept = re.fullmatch(r"(.*?)(?: \[(.*)\])?", label, re.DOTALL).groups("")  # type: ignore[union-attr]
    kept = [
        part
        for part in re.split(r", (?=[\w.]+=)", swept)
        if part and not part.removeprefix("loss.").startswith(f"{key}=")
    ]
    try:
        spec = parse_spec(base)
        if key in spec.arguments:
            base = spec_text(spec.name, {name: value for name, value in spec.arguments.items() if name != key})
    except InputError:
        pass
    return f"{base} [{', '.join(kept)}]" if kept else base
