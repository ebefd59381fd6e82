"""Run a suite's grid: plan it, fill the caches, train what is missing, and write the results."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import loky
import pandas as pd
from rich.console import Console

from dmlbench.analysis.plots.scores import write_score_plots
from dmlbench.analysis.summary import summarise
from dmlbench.config.suite import load_suite
from dmlbench.edits import refuse_edited_source
from dmlbench.errors import InputError
from dmlbench.files import user_path
from dmlbench.harness.crew import Crew, Errand
from dmlbench.harness.errands import fill_shard, perform_run, record_failure
from dmlbench.harness.estimate import estimate
from dmlbench.harness.identity import worker_modules
from dmlbench.harness.plan import Plan, Run, make_plan
from dmlbench.harness.progress import Stage
from dmlbench.source import sources
from dmlbench.store.folder import OutputFolder
from dmlbench.store.record import Record
from dmlbench.store.statements import statements_of, write_statements
from dmlbench.store.table import to_table, write_results
from dmlbench.training.cache_room import check_cache_room
from dmlbench.training.hardware import find_devices

_SECONDS_BETWEEN_TABLES = 30


def run(
    suite: str | Path = "quick",
    *,
    datasets: Sequence[str] | None = None,
    losses: Sequence[str] | None = None,
    seeds: Sequence[int] | str | None = None,
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    claims: bool = False,
    out: str | Path | None = None,
    device: str = "auto",
    jobs: int | None = None,
    dry_run: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Train and score each loss of a suite, and return one row per run, as in results.csv.

    `suite` is a bundled name or a TOML file; `datasets` ("NAME" or "NAME=PATH"), `losses` and `seeds` replace
    its lists, and `settings` override its settings. `claims` adds the losses that its claims name. Finished runs in
    `out` (by default runs/<suite>) are reused. A run that fails is a row with that status; bad input raises
    `InputError` before any training.

    With `dry_run` nothing is trained or written to `out`. The rows then have `dataset`, `protocol`, `loss`,
    `seed`, `reused` and estimated `seconds`, and `attrs` has `images_to_cache`, `jobs` and `total_seconds`.
    """
    if not (jobs is None or (isinstance(jobs, int) and jobs >= 1)):
        raise InputError(f"jobs must be a whole number, 1 or more, not {jobs!r}.")
    if not isinstance(settings, Mapping | None):
        raise InputError(f"settings must be a dictionary, such as {{'steps': 100}}, not {settings!r}.")
    chosen = load_suite(suite).with_lists(datasets=datasets, losses=losses, seeds=seeds)
    statements = statements_of(chosen)
    if claims:
        if not statements.claims:
            raise InputError(f"The suite {suite} states no claims. Add [[claims]] to it, or leave --claims out.")
        chosen = chosen.with_lists(losses=list(dict.fromkeys([*chosen.losses, *statements.claimed_losses])))
    overrides = dict(settings or {}) | ({"split": split} if split else {})
    plan = make_plan(chosen, overrides, OutputFolder(output_path(suite, out)), find_devices(device))
    console = Console(stderr=True, quiet=not progress)
    jobs = jobs or _default_jobs(plan)
    code = sources({module for run in plan.to_do for module in worker_modules(run.job)})
    refuse_edited_source()
    with Crew(plan.devices, jobs, code) as crew:
        if dry_run:
            return estimate(plan, crew, jobs)
        plan.out.request(run.record for run in plan.runs)
        write_statements(plan.out.path, statements)
        console.print(
            f"{len(plan.runs)} runs: {len(plan.to_do)} to do, {len(plan.runs) - len(plan.to_do)} reused",
            highlight=False,
        )
        _fill_caches(plan, crew, code, console)
        try:
            _train(plan, crew, console)
        finally:
            table = _collect(plan)
    with plan.out.lock:
        if summaries := list(summarise(table)):
            write_score_plots(plan.out.path, summaries)
    return table[table["run"].isin([run.record.name for run in plan.runs])].reset_index(drop=True)


def output_path(suite: str | Path, out: str | Path | None) -> Path:
    return Path("runs", Path(suite).stem) if out is None else user_path(out)


def _default_jobs(plan: Plan) -> int:
    if plan.devices != ["cpu"]:
        return len(plan.devices)
    return max(1, loky.cpu_count() // max(run.job.settings.threads for run in plan.runs))


def _fill_caches(plan: Plan, crew: Crew, code: dict[str, str], console: Console) -> None:
    missing = plan.missing_shards()
    check_cache_room(missing)
    # Resizing needs no GPU, and one worker per GPU would leave most cores idle.
    with nullcontext(crew) if plan.devices == ["cpu"] else Crew(["cpu"], loky.cpu_count(), code) as cpu_crew:
        for kind, workers in (("images", cpu_crew), ("features", crew)):
            # Always on one thread: the cache is shared by runs with any number of them.
            errands = [
                Errand(fill_shard, (cache, shard), weight=len(cache.rows(shard)))
                for cache, shard in missing
                if cache.kind == kind
            ]
            with Stage(f"Caching {kind}", console) as stage:
                for errand, future in workers.carry_out(errands, stage.advance_to):
                    try:
                        future.result()
                    except (OSError, RuntimeError) as fault:
                        advice = " Set DMLBENCH_CACHE to another folder." if isinstance(fault, OSError) else ""
                        raise InputError(f"Cannot fill {errand.arguments[0].folder}: {fault}{advice}") from None


def _train(plan: Plan, crew: Crew, console: Console) -> None:
    runs = {
        Errand(perform_run, (run.job, run.record, run.folder.absolute()), run.job.settings.threads, _weight(run)): run
        # The longest first, so that no worker is left alone with one at the end.
        for run in sorted(plan.to_do, key=_weight, reverse=True)
    }
    collected = time.monotonic()
    with Stage("Training", console) as stage:
        for count, (errand, future) in enumerate(crew.carry_out(runs, stage.advance_to), start=1):
            run, fault = runs[errand], future.exception()
            record = future.result() if fault is None else record_failure(run.record, run.folder, fault)
            stage.say(f"{count}/{len(runs)} {_headline(record)}")
            if time.monotonic() - collected > _SECONDS_BETWEEN_TABLES:
                _collect(plan)
                collected = time.monotonic()


def _weight(run: Run) -> float:
    """Passes through the network, a training pass counting as three."""
    return 3 * run.job.steps * run.job.settings.batch_size + len(run.job.task.labels)


def _headline(record: Record) -> str:
    result = f"Recall@1 {100 * record.scores['recall@1']:.1f}" if record.scores else record.error
    return f"{record.protocol['dataset']} {record.loss} seed {record.seed}: {record.status}, {result}"


def _collect(plan: Plan) -> pd.DataFrame:
    with plan.out.lock:
        # Again, as another command on this folder may have asked for other settings since.
        plan.out.request(run.record for run in plan.runs)
        latest = plan.out.latest()
        if not latest:
            return pd.DataFrame()
        table = to_table(latest, plan.identifier.stale(latest, [run.record for run in plan.runs]))
        write_results(plan.out.path, table)
    return table
