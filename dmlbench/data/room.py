"""Refuses to start on what the disk cannot hold."""

import shutil
from pathlib import Path

from dmlbench.errors import InputError

# Left free, so that records and checkpoints on the same disk can still be written.
_SPARE = 2**26


def refuse_without_room(folder: Path, needed: int, purpose: str, advice: str) -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if needed and needed + _SPARE > free:
        raise InputError(
            f"{purpose} needs about {(needed + _SPARE) / 1e6:,.0f} MB in {folder}, where {free / 1e6:,.0f} MB are"
            f" free. Make room, or {advice}."
        )
