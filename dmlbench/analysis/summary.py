"""Means and spreads over seeds. Rows of different protocols are never averaged."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from dmlbench.config.settings import Protocol
from dmlbench.store.table import recall_columns

_PROTOCOL_COLUMNS = [*Protocol.model_fields, "data"]


@dataclass(frozen=True)
class Summary:
    """One dataset under one protocol. `mean` and `spread` (the sample standard deviation) have a row per loss."""

    title: str
    notes: list[str]
    rows: pd.DataFrame
    mean: pd.DataFrame
    spread: pd.DataFrame

    def runs(self, loss: str) -> str:
        """Such as "3 ok" or "2 ok, 1 diverged". Diverged and failed runs have no scores to average."""
        counts = self.rows["status"][self.rows["loss"] == loss].value_counts()
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    def label(self, loss: str) -> str:
        """The loss's name, with its runs where any is not ok."""
        all_ok = (self.rows["status"][self.rows["loss"] == loss] == "ok").all()
        return loss if all_ok else f"{loss} ({self.runs(loss)})"

    def percent(self, loss: str, score: str) -> str:
        mean, spread = 100 * self.mean[score][loss], 100 * self.spread[score][loss]
        if pd.isna(mean):
            return "-"
        return f"{mean:.1f}" if pd.isna(spread) else f"{mean:.1f} ± {spread:.1f}"


def summarise(results: pd.DataFrame) -> Iterator[Summary]:
    """Stale rows are left out, and counted in a note."""
    for _, of_dataset in results.groupby("dataset", sort=False):
        differing = differing_settings(of_dataset)
        for protocol, rows in of_dataset.groupby("protocol", sort=False):
            first, current = rows.iloc[0], rows[~rows["stale"]]
            if current.empty:
                continue
            notes = []
            if first["altered"]:
                notes.append(f"Altered data, not comparable with published scores: {first['altered']}.")
            if differing:
                own = ", ".join(f"{name} = {first[name]}" for name in differing)
                notes.append(f"Not comparable with this dataset's other protocols: here {own}.")
            if stale := len(rows) - len(current):
                notes.append(f"Stale runs left out: {stale}.")
            scores = [name for name in recall_columns(rows) if rows[name].notna().any() or name == "recall@1"]
            by_loss = current.groupby("loss", sort=False)[[*scores, "nmi", "map@r", "r_precision"]]
            copy = " (altered copy)" if first["altered"] else ""
            title = f"{first['dataset']}{copy}, {first['split']} classes, protocol {protocol}"
            yield Summary(title, notes, current, by_loss.mean(), by_loss.std())


def differing_settings(results: pd.DataFrame) -> list[str]:
    """The protocol settings that stop these rows from being compared."""
    return [name for name in _PROTOCOL_COLUMNS if results[name].nunique(dropna=False) > 1]
