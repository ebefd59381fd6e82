"""What a copy of a dataset holds, found by decoding every image."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dmlbench.data.images import undecodable
from dmlbench.data.load import read_manifest, why_unscorable
from dmlbench.startup import worker_pool

_MOST_WORKERS = 8
_CHUNK = 256


@dataclass(frozen=True)
class Survey:
    """`counts` has each split's rows and classes, and `unreadable` a message per image. `width` is 0 for images."""

    counts: dict[str, tuple[int, int]]
    width: int
    missing: list[str]
    unreadable: list[str]
    altered: str
    unscorable: str


def survey(name: str, folder: Path, report: Callable[[float], None] = lambda share: None) -> Survey:
    """`report` is told the share of images done."""
    manifest = read_manifest(name, folder)
    table = manifest.table
    unscorable = why_unscorable(name, "test", table["label"].factorize()[0], table["split"].to_numpy(dtype=object))
    counts = {
        str(split): (len(labels), labels.nunique()) for split, labels in table.groupby("split", sort=False)["label"]
    }
    if manifest.features is not None:
        return Survey(counts, manifest.features.shape[1], [], [], "", unscorable)
    missing = manifest.missing(table["path"].tolist())
    present = table["path"][~table["path"].isin(missing)].tolist()
    chunks = [present[start : start + _CHUNK] for start in range(0, len(present), _CHUNK)]
    faults: dict[str, str] = {}
    # Threads would be slower than none on small images. A built-in dataset's fonts cannot be sent to a process.
    workers = min(len(chunks), _MOST_WORKERS) if manifest.on_disk else 1
    with worker_pool(workers) if workers > 1 else ThreadPoolExecutor(1) as pool:
        for done, found in enumerate(pool.map(partial(undecodable, manifest.opener), chunks), 1):
            faults |= found
            report(done / len(chunks))
    sound = table[~table["path"].isin([*missing, *faults])]
    altered = (
        replace(manifest, table=sound).alterations() if (sound["split"] == "train").any() else manifest.altered_list
    )
    return Survey(counts, 0, missing, list(faults.values()), altered, unscorable)
