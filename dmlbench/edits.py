"""Notices source that is edited after Python has begun to load it."""

from pathlib import Path

from dmlbench.errors import InputError


def _stamps() -> dict[Path, int]:
    return {file: file.stat().st_mtime_ns for file in Path(__file__).parent.rglob("[!.]*.py")}


_AT_IMPORT = _stamps()


def refuse_edited_source() -> None:
    """Otherwise a digest of the new code could stand for the old code that this process still holds."""
    if edited := sorted(file for file, _ in _stamps().items() ^ _AT_IMPORT.items()):
        raise InputError(f"{edited[0]} changed after dmlbench was imported. Restart Python, or repeat the command.")
