"""results.csv: one row per run, with its scores and how it was made."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from dmlbench.errors import InputError
from dmlbench.files import atomic, user_path
from dmlbench.store.folder import RESULTS
from dmlbench.store.record import Record

_TEXT_COLUMNS = (
    "dataset",
    "loss",
    "status",
    "protocol",
    "altered",
    "error",
    "data",
    "weights",
    "code",
    "run",
)


def to_table(records: Iterable[Record], stale: Iterable[bool]) -> pd.DataFrame:
    table = pd.DataFrame([_row(record, is_stale) for record, is_stale in zip(records, stale, strict=True)])
    return _ordered(table)


def _ordered(table: pd.DataFrame) -> pd.DataFrame:
    leading = ["dataset", "loss", "seed", "status", *recall_columns(table), "nmi", "map@r", "r_precision"]
    return table[leading + [column for column in table if column not in leading]]


def recall_columns(table: pd.DataFrame) -> list[str]:
    return sorted((name for name in table.columns if name.startswith("recall@")), key=k_of)


def k_of(column: str) -> int:
    return int(column.removeprefix("recall@"))


def write_results(folder: Path, table: pd.DataFrame) -> None:
    """An earlier row whose run folder has been deleted is kept, as stale, until that run is done again."""
    with suppress(InputError):
        earlier, key = load_results(folder), ["protocol", "loss", "seed"]
        orphans = earlier[~earlier.set_index(key).index.isin(table.set_index(key).index)]
        if len(orphans):
            table = _ordered(pd.concat([orphans.assign(stale=True), table], ignore_index=True))
    with atomic(folder / RESULTS) as temporary:
        table.to_csv(temporary, index=False)


def load_results(folder: str | Path) -> pd.DataFrame:
    """Read results.csv, given it or its folder. Scores are fractions, and NaN where a run has none."""
    given = user_path(folder)
    file = given if given.is_file() else given / RESULTS
    try:
        table = pd.read_csv(
            file,
            dtype=dict.fromkeys(_TEXT_COLUMNS, str),
            keep_default_na=False,
            na_values=[""],
        )
    except (OSError, ValueError) as fault:
        raise InputError(f"Cannot read {file}: {fault}. `dmlbench run` writes it in its --out folder.") from None
    if absent := [name for name in ("dataset", "loss", "seed", "status", "protocol") if name not in table]:
        raise InputError(f"{file} has no column {absent[0]!r}. It must be comma-separated, with the header first.")
    return table.fillna({"altered": "", "error": ""})


def _row(record: Record, stale: bool) -> dict[str, Any]:
    nan = float("nan")
    scores = [*(f"recall@{k}" for k in record.protocol["k"]), "nmi", "map@r", "r_precision"]
    settings = record.protocol | record.method | record.environment
    row = {
        "dataset": settings.pop("dataset"),
        "loss": record.loss,
        "seed": record.seed,
        "status": record.status,
        **{name: record.scores.get(name, nan) for name in scores},
        "protocol": record.protocol_id,
        "stale": stale,
        "resumed_from_step": record.resumed_from_step,
        **{name: record.costs.get(name, nan) for name in ("train_seconds", "eval_seconds")},
        **{f"train_{name}": record.train_scores.get(name, nan) for name in ("recall@1", "map@r")},
        **{name: record.scores.get(name, nan) for name in ("queries", "queries_left_out")},
        "loss_name": settings.pop("loss"),
        **settings,
        "error": record.error,
        "run": record.name,
    }
    return {name: _cell(value) for name, value in row.items()}


def _cell(value: object) -> object:
    if value is None:
        return float("nan")
    return json.dumps(value) if isinstance(value, list | dict) else value
