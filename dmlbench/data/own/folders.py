"""Images in a folder per class, which may lie in a folder per split."""

import os
from pathlib import Path

import pandas as pd

from dmlbench.data.labels import respelt
from dmlbench.data.own.photos import SUFFIXES
from dmlbench.data.own.splits import SPLITS
from dmlbench.errors import InputError

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_SPLIT_NAMES = {*SPLITS, "val", "valid", "validation"}
_DEEPEST = 8

# The images of each folder that has any, by the folder's path from the root.
Found = dict[tuple[str, ...], list[str]]


def list_folders(root: Path) -> pd.DataFrame:
    found = _walk(str(root), ())
    # An image beside the class folders, such as a preview, has no class.
    found.pop((), None)
    while len({parts[0] for parts in found}) == 1:
        found = {parts[1:]: paths for parts, paths in found.items() if parts[1:]}
    if not found:
        raise InputError(
            f"{root} has no folders of images, one for each class. Give the folder that holds those, or a table of"
            " path,label, or a file of features."
        )
    tops = {parts[0].lower() for parts in found}
    if {"train", "test"} <= {parts[0].lower() for parts in found if len(parts) > 1} and (strays := tops - _SPLIT_NAMES):
        raise InputError(f"{root} has the folder {min(strays)} beside train and test. Move it away.")
    by_split = tops <= _SPLIT_NAMES
    depth = 2 if by_split else 1
    classes: Found = {}
    for parts, paths in sorted(found.items()):
        if len(parts) < depth:
            raise InputError(f"{paths[0]} is in no class's folder. Move it into one, or remove it.")
        if (earlier := classes.setdefault(parts[:depth], paths)) is not paths:
            raise InputError(
                f"{Path(earlier[0]).parent} and {Path(paths[0]).parent} could be one class or two. Give each class"
                " a single folder, all side by side, or list the images in a table of path,label."
            )
    rows = [(path, parts[-1], parts[0].lower()) for parts, paths in classes.items() for path in paths]
    for path, _, _ in rows:
        _refuse_undecodable(path)
    table = pd.DataFrame(rows, columns=["path", "label", "split"])
    table["label"] = respelt(table["label"].tolist())
    return table if by_split else table.drop(columns="split")


def _walk(folder: str, parts: tuple[str, ...]) -> Found:
    if len(parts) > _DEEPEST:
        raise InputError(f"{folder} lies too deep to be a class. Look for a link that leads back to its own folder.")
    found: Found = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir():
                found |= _walk(entry.path, (*parts, entry.name))
            elif entry.name.lower().endswith(SUFFIXES):
                found.setdefault(parts, []).append(entry.path)
    return found


def _refuse_undecodable(path: str) -> None:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise InputError(f"The name {os.fsencode(path)!r} is not in UTF-8. Rename it.") from None
