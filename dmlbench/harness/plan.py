"""From a suite to its list of runs. All bad input is refused here, before anything trains."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dmlbench import losses
from dmlbench.config.settings import Settings
from dmlbench.config.spec import BASELINE, parse_spec
from dmlbench.config.suite import Suite
from dmlbench.data.catalog import CATALOG
from dmlbench.data.image_cache import ImageCache
from dmlbench.data.load import load_task, parse_dataset
from dmlbench.data.sampler import BalancedSampler
from dmlbench.data.shards import ShardedCache
from dmlbench.data.task import Task
from dmlbench.errors import InputError, unknown
from dmlbench.harness.arguments import complete_spec, owns_proxies
from dmlbench.harness.identity import Identifier
from dmlbench.models.backbone import Backbone, BackboneSpec
from dmlbench.models.weights import resolve_backbone
from dmlbench.store.folder import OutputFolder
from dmlbench.store.record import Record, finished_record
from dmlbench.training.feature_cache import FeatureCache
from dmlbench.training.hardware import choose_precision
from dmlbench.training.job import NO_BACKBONE, Job, jobs_on_saved_features
from dmlbench.vectors import check_size


@dataclass(frozen=True)
class Run:
    job: Job
    record: Record
    folder: Path
    reused: bool


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    out: OutputFolder
    devices: list[str]
    identifier: Identifier

    @property
    def to_do(self) -> list[Run]:
        return [run for run in self.runs if not run.reused]

    def missing_shards(self) -> list[tuple[ShardedCache, int]]:
        caches = {shards.folder: shards for run in self.to_do for shards in run.job.caches}
        return [(shards, shard) for shards in caches.values() for shard in shards.missing()]


def make_plan(suite: Suite, overrides: Mapping[str, Any], out: OutputFolder, devices: list[str]) -> Plan:
    out.check_usable()
    identifier = Identifier(devices[0])
    runs: dict[str, Run] = {}
    # Building a loss or a model draws random numbers, and the caller's generator is not ours to move.
    with torch.random.fork_rng(devices=[]):
        for job in _jobs(suite, overrides, devices[0]):
            record = identifier.describe(job, suite.family)
            folder = out.run_folder(record)
            runs.setdefault(record.name, Run(job, record, folder, finished_record(folder) is not None))
        plan = Plan(list(runs.values()), out, devices, identifier)
        for backbone in {run.job.backbone for run in plan.to_do} - {NO_BACKBONE}:
            _try_backbone(backbone)
    return plan


def _jobs(suite: Suite, overrides: Mapping[str, Any], device: str) -> list[Job]:
    _check_table_names(suite)
    datasets = [parse_dataset(entry) for entry in suite.datasets]
    specs = [suite.spec_of(label) for label in suite.losses]
    # What is quick to check comes first, so that a typo is not reported after a dataset has been hashed.
    cells = [
        (name, folder, spec, suite.settings_of(name, spec, overrides)) for name, folder in datasets for spec in specs
    ]
    for _, _, spec, settings in cells:
        needs_pairs = spec.name != BASELINE and not owns_proxies(complete_spec(spec, 2, settings.dim))
        if needs_pairs and settings.per_class < 2:
            raise InputError(f"{spec.label} learns from pairs of one class. Set per_class to 2 or more.")
    task_of, backbone_of, caches_of = cache(load_task), cache(resolve_backbone), cache(_caches)
    tasks = [task_of(name, folder, settings.split, settings.fold) for name, folder, _, settings in cells]
    jobs = []
    for task, (_, _, spec, written) in zip(tasks, cells, strict=True):
        settings = written.model_copy(update={"precision": choose_precision(written.precision, device)})
        _check_batches(task, settings)
        if task.features is not None:
            completed = complete_spec(spec, task.train_classes, settings.dim)
            jobs += jobs_on_saved_features(task, completed, suite.seeds, settings)
            continue
        backbone = backbone_of(settings.backbone, settings.weights, task.channels, settings.image_size)
        if settings.train == "head" and backbone.file is None:
            raise InputError("train = 'head' needs a pretrained backbone, such as backbone = 'resnet50.tv_in1k'.")
        # Every protocol gets its own baseline; repeats are dropped by their identity.
        for loss in (parse_spec(BASELINE), complete_spec(spec, task.train_classes, settings.dim)):
            on_features = backbone.file is not None and (settings.train == "head" or loss.name == BASELINE)
            view = settings.resized_side, settings.interpolation
            caches = caches_of(task, backbone if on_features else None, view, settings.precision, device)
            jobs += [Job(task, loss, seed, settings, backbone, caches) for seed in suite.seeds]
    return jobs


def _caches(
    task: Task, backbone: BackboneSpec | None, view: tuple[int, str], precision: str, device: str
) -> tuple[ShardedCache, ...]:
    if backbone is None:
        return tuple(ImageCache(images, *view) for images in task.parts)
    return tuple(FeatureCache(images, backbone, *view, precision, device.partition(":")[0]) for images in task.parts)


def _check_table_names(suite: Suite) -> None:
    """A table with a misspelt name would be ignored in silence."""
    known = dict.fromkeys([*CATALOG, *(parse_dataset(entry)[0] for entry in suite.datasets)])
    for name in suite.dataset:
        if name not in known:
            raise InputError(f"[dataset.{name}]: {unknown('dataset', name, known)}")
    for label in suite.loss:
        if (name := suite.spec_of(label).name) not in (*losses.REGISTRY, BASELINE):
            raise InputError(f"[loss.{label}]: {unknown('loss', name, losses.REGISTRY)}")
        if label == BASELINE:
            raise InputError(f"[loss.{label}]: that name is kept for the untrained baseline. Choose another.")


def _check_batches(task: Task, settings: Settings) -> None:
    check_size(f"{task.dataset}, at dim = {settings.dim},", len(task.labels), settings.dim)
    labels = task.labels[task.train]
    try:
        BalancedSampler(labels, settings.batch_size, settings.per_class, settings.replacement)
    except InputError as fault:
        raise InputError(f"{task.dataset}: {fault}") from None
    if np.bincount(labels).max() < 2:
        raise InputError(f"{task.dataset} has no training class of two images. Use a fuller copy.")


def _try_backbone(spec: BackboneSpec) -> None:
    try:
        with torch.inference_mode():
            Backbone(spec, "float32").eval()(torch.zeros(1, spec.image_size, spec.image_size, spec.channels))
    except (RuntimeError, AssertionError) as fault:
        raise InputError(f"{spec.name} cannot take image_size = {spec.image_size}: {fault}") from None
