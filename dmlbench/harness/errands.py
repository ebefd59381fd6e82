"""What workers are asked to do."""

from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from traceback import format_exception

from filelock import BaseFileLock, FileLock

from dmlbench.data.shards import ShardedCache
from dmlbench.files import atomic
from dmlbench.losses.plugins.importing import PluginError, running
from dmlbench.store.record import Record, finished_record, write_record
from dmlbench.training.hardware import make_repeatable
from dmlbench.training.job import Job
from dmlbench.training.run import CHECKPOINT, Outcome, run_job

_TRACEBACK = "traceback.txt"

Report = Callable[[float], None]


def fill_shard(cache: ShardedCache, shard: int, device: str, report: Report) -> None:
    make_repeatable(device)
    cache.fill(shard, device)


def perform_run(job: Job, planned: Record, folder: Path, device: str, report: Report) -> Record:
    with _lock(folder):
        # Another command on the same folder may have got here first.
        if (record := finished_record(folder)) is None:
            with running(job.loss):
                record = _finish(planned, run_job(job, folder, device, report), folder)
        for leftover in (CHECKPOINT, _TRACEBACK):
            (folder / leftover).unlink(missing_ok=True)
        return record


def record_failure(planned: Record, folder: Path, fault: BaseException) -> Record:
    """Called by the parent, as the worker may be dead."""
    with _lock(folder):
        if record := finished_record(folder):
            return record
        with atomic(folder / _TRACEBACK) as temporary:
            temporary.write_text("".join(format_exception(fault)), encoding="utf-8")
        kind = "In the plug-in" if isinstance(fault, PluginError) else type(fault).__name__
        message = f"{kind}: {' '.join(str(fault).split())[:800]}"
        return _finish(planned, Outcome("failed", message), folder)


def _lock(folder: Path) -> BaseFileLock:
    return FileLock(folder / ".lock")


def _finish(planned: Record, outcome: Outcome, folder: Path) -> Record:
    record = replace(planned, **asdict(outcome), finished=datetime.now(UTC).isoformat(timespec="milliseconds"))
    write_record(folder, record)
    return record
