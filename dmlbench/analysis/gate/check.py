"""Finds a folder's reference, and checks the folder against it or accepts it in its place."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dmlbench.analysis.gate.findings import NOT_CHECKED, Finding, Verdict
from dmlbench.analysis.gate.scores import check_scores
from dmlbench.analysis.gate.timings import GROUP, check_timings
from dmlbench.analysis.labels import find_loss
from dmlbench.analysis.summary import current_summaries
from dmlbench.config.suite_file import load_suite
from dmlbench.errors import InputError, unknown
from dmlbench.files import user_path, write_table
from dmlbench.store.bundled import BUNDLED_RESULTS
from dmlbench.store.folder import RECORDS, RESULTS
from dmlbench.store.measurements import Measurements, load_measurements
from dmlbench.store.results import load_results
from dmlbench.store.statements import family_of, statements_of
from dmlbench.store.timings import TIMINGS, merged_timings

_REPLACED = "results-replaced.csv"


@dataclass(frozen=True)
class _Reference:
    name: str
    measured: Measurements
    optional: Sequence[str] = ()


def check(
    folder: str | Path,
    against: str | Path | None = None,
    *,
    datasets: Sequence[str] | None = None,
    losses: Sequence[str] | None = None,
) -> Verdict:
    """Gate a folder's results.csv and timings.csv against another's, by default its suite's bundled reference.

    `datasets` and `losses` narrow what must be there. A reference of another protocol raises `InputError`.
    """
    ours = load_measurements(folder)
    if against is not None and user_path(against).resolve() == user_path(folder).resolve():
        raise InputError(f"{folder} cannot fail against itself. Give --against another folder.")
    reference = _bundled(ours) if against is None else _Reference(str(against), load_measurements(against))
    _refuse_unknown(reference.measured, datasets or [], losses or [])
    ours, theirs = (_narrowed(measured, datasets, losses) for measured in (ours, reference.measured))
    findings = []
    if ours.results is not None and theirs.results is not None:
        summaries = current_summaries(ours.results), current_summaries(theirs.results)
        findings += check_scores(*summaries, reference.optional, losses or ())
    else:
        findings.append(_absent("scores", RESULTS, ours.results is None))
    if ours.timings is not None and theirs.timings is not None:
        findings += check_timings(ours.timings, theirs.timings, variants_needed=against is not None)
    else:
        findings.append(_absent(GROUP, TIMINGS, ours.timings is None))
    if all(finding.outcome == NOT_CHECKED for finding in findings):
        reasons = "; ".join(dict.fromkeys(f"{finding.group} not checked, {finding.detail}" for finding in findings))
        raise InputError(f"Nothing could be checked against {reference.name}: {reasons}.")
    return Verdict(reference.name, findings)


def accept(folder: str | Path, reference: str | Path) -> list[Path]:
    """Make the folder's current rows the reference, and return the files written.

    Scores are replaced whole; if that drops a loss or a dataset, the earlier table is kept beside them. Timings
    of other hardware or shapes are kept.
    """
    ours, target = load_measurements(folder), user_path(reference)
    if target.suffix == ".csv" or target.is_file():
        raise InputError(f"{target} must be a folder, which will hold {RESULTS} and {TIMINGS}.")
    if (target / RECORDS).exists() or target.resolve() == ours.folder.resolve():
        raise InputError(f"{target} holds runs of its own. Keep the reference in another folder.")
    # Reading them first refuses files of these names that are someone else's.
    earlier = load_measurements(target) if any((target / name).exists() for name in (RESULTS, TIMINGS)) else None
    tables = {}
    if ours.results is not None:
        rows = pd.concat(summary.rows for summary in current_summaries(ours.results))
        if failed := int((rows["status"] == "failed").sum()):
            raise InputError(f"{failed} runs in {folder} failed. Repeat `dmlbench run` before you accept it.")
        tables[target / RESULTS] = rows
        if earlier and earlier.results is not None and not _losses(earlier.results) <= _losses(rows):
            tables = {target / _REPLACED: earlier.results} | tables
    if ours.timings is not None:
        tables[target / TIMINGS] = merged_timings(earlier.timings if earlier else None, ours.timings)
    for file, table in tables.items():
        write_table(file, table)
    return list(tables)


def _losses(results: pd.DataFrame) -> set[tuple[str, str]]:
    return set(zip(results["dataset"], results["loss"], strict=True))


def _bundled(ours: Measurements) -> _Reference:
    timings = load_measurements(BUNDLED_RESULTS / "timings").timings
    if ours.results is None:
        return _Reference("the bundled timings", Measurements(BUNDLED_RESULTS, None, timings))
    folders = {file.parent.name: file.parent for file in sorted(BUNDLED_RESULTS.glob(f"*/{RESULTS}"))}
    family = family_of(ours.results) or _family_by_protocol(ours.results, folders)
    if family not in folders:
        raise InputError(
            f"There is no bundled reference for {family or 'these results'}, only for {', '.join(folders)}. Name one"
            " with --against DIR; add --accept to make it from this folder."
        )
    suite = load_suite(family)
    optional = [loss for loss in statements_of(suite).claimed_losses if loss not in suite.losses]
    measured = Measurements(folders[family], load_results(folders[family]), timings)
    return _Reference(f"the bundled reference of {family}", measured, optional)


def _family_by_protocol(results: pd.DataFrame, folders: dict[str, Path]) -> str:
    for name, folder in folders.items():
        if load_results(folder)["protocol"].isin(results["protocol"]).any():
            return name
    return ""


def _refuse_unknown(reference: Measurements, datasets: Sequence[str], losses: Sequence[str]) -> None:
    tables = [table for table in (reference.results, reference.timings) if table is not None]
    for kind, wanted in (("dataset", datasets), ("loss", losses)):
        known = sorted({name for table in tables for name in table.get(kind, [])})
        for name in wanted:
            if find_loss(name, known) is None:
                raise unknown(f"{kind} of the reference", name, known)


def _narrowed(measured: Measurements, datasets: Sequence[str] | None, losses: Sequence[str] | None) -> Measurements:
    """Scores keep every loss, as each one's spread is steadied by the others'."""
    results, timings = measured.results, measured.timings
    if results is not None and datasets and (results := results[results["dataset"].isin(datasets)]).empty:
        raise InputError(f"{measured.folder} has no run on {', '.join(datasets)}.")
    if timings is not None and losses:
        timings = timings[[find_loss(loss, losses) is not None for loss in timings["loss"]]]
    return Measurements(measured.folder, results, timings)


def _absent(group: str, file: str, here: bool) -> Finding:
    return Finding(group, "all", NOT_CHECKED, f"{'this folder' if here else 'the reference'} has no {file}")
