"""One run: train, embed, score, and write what a reader may want to see again."""

import csv
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor

from dmlbench.data.task import Rows, Task
from dmlbench.files import atomic, write_json
from dmlbench.metrics import evaluate, evaluate_with_classes, mean_distance
from dmlbench.training.hardware import make_repeatable
from dmlbench.training.inputs import Inputs, prefetched
from dmlbench.training.job import Job
from dmlbench.training.learner import Learner

CHECKPOINT = "checkpoint.safetensors"
COLLAPSE_DISTANCE = 0.01
# Looking at the loss makes the host wait for a GPU, so it is not done at every step.
_STEPS_BETWEEN_CHECKS = 25
_GPU_LOADER_THREADS = 8


@dataclass
class Outcome:
    status: str
    error: str = ""
    resumed_from_step: int = 0
    scores: dict[str, float] = field(default_factory=dict)
    train_scores: dict[str, float] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)


def run_job(job: Job, folder: Path, device: str, report: Callable[[float], None]) -> Outcome:
    """Continue from the checkpoint in `folder` if there is one. `report` is told the share of steps done."""
    make_repeatable(device)
    started = time.perf_counter()
    inputs = Inputs(job)
    learner = Learner(job, device, inputs.plain(job.task.train[:1]).shape[1] if job.on_features else 0)
    curve, resumed_from_step = train(learner, inputs, folder / CHECKPOINT, report)
    trained = time.perf_counter()
    learner.save_weights(folder / "weights.safetensors")
    _write_columns(folder / "loss_curve.csv", {"step": range(1, len(curve) + 1), "loss": curve.numpy()})
    if not curve.isfinite().all():
        outcome = Outcome("diverged", f"The loss was not finite at step {len(curve)}.")
    else:
        outcome = _score(job.task, embed(learner, inputs, np.arange(len(job.task.labels))), folder)
    outcome.resumed_from_step = resumed_from_step
    outcome.costs = {
        "train_seconds": round(trained - started, 3),
        "eval_seconds": round(time.perf_counter() - trained, 3),
    }
    return outcome


def train(learner: Learner, inputs: Inputs, checkpoint: Path, report: Callable[[float], None]) -> tuple[Tensor, int]:
    """Return the loss at each step, up to the first that is not finite, and the step resumed from."""
    job = learner.job
    curve = torch.zeros(job.steps, device=learner.device)
    first = 0
    # A damaged checkpoint costs only time: starting again gives the same bits.
    with suppress(FileNotFoundError, SafetensorError):
        earlier = learner.load_checkpoint(checkpoint)
        first = len(earlier)
        curve[:first] = earlier
    learner.train()
    saved = time.monotonic()
    steps = range(first, job.steps)
    for step, batch in zip(steps, prefetched(inputs.batch, steps, _loader_threads(learner)), strict=True):
        curve[step] = learner.step(step, *batch)
        done = step + 1
        report(done / job.steps)
        if done % _STEPS_BETWEEN_CHECKS == 0 and not curve[done - _STEPS_BETWEEN_CHECKS : done].isfinite().all():
            break
        if time.monotonic() - saved >= job.settings.checkpoint_seconds:
            learner.save_checkpoint(checkpoint, curve[:done])
            saved = time.monotonic()
    broken = (~curve.isfinite()).nonzero()
    return curve[: int(broken[0]) + 1 if len(broken) else None].cpu(), first


def embed(learner: Learner, inputs: Inputs, rows: Rows) -> NDArray[np.float32]:
    learner.eval()
    size = 1024 if learner.job.on_features else learner.job.settings.batch_size
    chunks = (rows[start : start + size] for start in range(0, len(rows), size))
    with torch.inference_mode():
        batches = prefetched(inputs.plain, chunks, _loader_threads(learner))
        return torch.cat([learner.model(batch.to(learner.device)) for batch in batches]).cpu().numpy()


def _loader_threads(learner: Learner) -> int:
    if (chosen := learner.job.settings.loader_threads) is not None:
        return chosen
    return 0 if learner.device == "cpu" or learner.job.on_features else _GPU_LOADER_THREADS


def _score(task: Task, embeddings: NDArray[np.float32], folder: Path) -> Outcome:
    if len(broken := np.flatnonzero(~np.isfinite(embeddings).all(axis=1))):
        return Outcome("diverged", f"The embedding of image {broken[0]} is not finite.")
    arrays: dict[str, Any] = {"embeddings": embeddings[task.queries], "labels": task.labels[task.queries]}
    if task.gallery is not None:
        arrays |= {"gallery": embeddings[task.gallery], "gallery_labels": task.labels[task.gallery]}
    scores, by_class = evaluate_with_classes(**arrays, k=task.k)
    train_scores = evaluate(embeddings[task.train], task.labels[task.train], k=(1,), nmi=False)
    with atomic(folder / "embeddings.npz") as temporary:
        np.savez(temporary, **arrays)
    write_json(folder / "class_names.json", task.class_names)
    _write_columns(folder / "per_class.csv", by_class)
    collapsed = mean_distance(arrays["embeddings"]) < COLLAPSE_DISTANCE
    return Outcome("collapsed" if collapsed else "ok", scores=scores, train_scores=train_scores)


def _write_columns(file: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    with atomic(file) as temporary, temporary.open("w", newline="", encoding="utf-8") as output:
        csv.writer(output, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
