"""A folder's results.csv and timings.csv together, either of which may be absent."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dmlbench.errors import InputError
from dmlbench.files import user_path
from dmlbench.store.folder import RESULTS
from dmlbench.store.results import load_results
from dmlbench.store.timings import TIMINGS, load_timings


@dataclass(frozen=True, eq=False)
class Measurements:
    folder: Path
    results: pd.DataFrame | None
    timings: pd.DataFrame | None


def load_measurements(given: str | Path) -> Measurements:
    """Given a folder, or one file: timings if its name starts so, and else results."""
    path = user_path(given)
    if path.is_file():
        timed = path.name.startswith("timings")
        return Measurements(path.parent, None if timed else load_results(path), load_timings(path) if timed else None)
    scored, timed = (path / RESULTS).is_file(), (path / TIMINGS).is_file()
    if not (scored or timed):
        raise InputError(f"There is no {RESULTS} or {TIMINGS} in {path}. Give the --out folder of `run` or `time`.")
    return Measurements(path, load_results(path) if scored else None, load_timings(path) if timed else None)
