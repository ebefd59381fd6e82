"""What a copy of a dataset holds, found by decoding every image."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dmlbench.data.load import read_manifest
from dmlbench.data.manifest import Manifest
from dmlbench.errors import InputError

_MOST_THREADS = 8
_CHUNK = 256


@dataclass(frozen=True)
class Survey:
    """`counts` has each split's rows and classes, and `unreadable` a message per image. `width` is 0 for images."""

    counts: dict[str, tuple[int, int]]
    width: int
    missing: list[str]
    unreadable: list[str]
    altered: str


def survey(name: str, folder: Path, report: Callable[[float], None] = lambda share: None) -> Survey:
    """`report` is told the share of images done."""
    manifest = read_manifest(name, folder)
    table = manifest.table
    counts = {
        str(split): (len(labels), labels.nunique()) for split, labels in table.groupby("split", sort=False)["label"]
    }
    if manifest.features is not None:
        return Survey(counts, manifest.features.shape[1], [], [], "")
    missing = manifest.missing(table["path"].tolist())
    present = table["path"][~table["path"].isin(missing)].tolist()
    faults: dict[str, str] = {}
    # The fonts that draw the built-in dataset are shared objects.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS) if manifest.on_disk else 1) as pool:
        for start in range(0, len(present), _CHUNK):
            chunk = present[start : start + _CHUNK]
            messages = pool.map(partial(_fault, manifest), chunk)
            faults |= {path: message for path, message in zip(chunk, messages, strict=True) if message}
            report((start + len(chunk)) / len(present))
    sound = table[~table["path"].isin([*missing, *faults])]
    altered = (
        replace(manifest, table=sound).alterations() if (sound["split"] == "train").any() else manifest.altered_list
    )
    return Survey(counts, 0, missing, list(faults.values()), altered)


def _fault(manifest: Manifest, path: str) -> str:
    try:
        manifest.opener(path)
    except InputError as fault:
        return str(fault)
    return ""
