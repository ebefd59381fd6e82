"""Everything that a worker needs to carry out one run."""

from dataclasses import dataclass

from dmlbench.config.settings import Settings
from dmlbench.config.spec import BASELINE, LossSpec
from dmlbench.data.shards import ShardedCache
from dmlbench.data.task import Task
from dmlbench.models.backbone import BackboneSpec


@dataclass(frozen=True, eq=False)
class Job:
    """`caches` has one full cache per part of the task: features if `on_features`, else images."""

    task: Task
    loss: LossSpec
    seed: int
    settings: Settings
    backbone: BackboneSpec
    caches: tuple[ShardedCache, ...]

    @property
    def on_features(self) -> bool:
        return self.caches[0].kind == "features"

    @property
    def steps_per_epoch(self) -> int:
        return max(1, len(self.task.train) // self.settings.batch_size)

    @property
    def steps(self) -> int:
        if self.loss.name == BASELINE:
            return 0
        return self.settings.steps or self.steps_per_epoch * (self.settings.epochs or 0)
