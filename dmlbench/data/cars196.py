"""Cars196 (Krause et al., 2013), in its three editions. Classes are halved; the editions' own split is not used."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from dmlbench.data.manifest import (
    Manifest,
    NotFoundError,
    find,
    innermost,
    list_alteration,
    read_columns,
    require,
    under,
)
from dmlbench.errors import InputError

_LAST_TRAIN_CLASS = 98
_ORIGINAL = 16_185, "2dd6d0fd6874a263"
_BOX = ["bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2"]
_LABELLED_TEST = "cars_test_annos_withlabels.mat"


def read(folder: Path) -> Manifest:
    rows, names = _read_edition(folder)
    if not rows["class"].between(1, len(names)).all():
        raise InputError(f"The annotations in {folder} have classes outside 1 to {len(names)}. Restore them.")
    # Editions number their files differently. Class and box put the same photographs in the same order.
    rows = rows.sort_values(["class", *_BOX, "path"], ignore_index=True)
    table = rows.assign(
        label=np.array(names)[rows["class"] - 1],
        split=np.where(rows["class"] <= _LAST_TRAIN_CLASS, "train", "test"),
    )
    return Manifest(
        table[["path", "label", "split", *_BOX]],
        list_alteration(rows[["class", *_BOX]], *_ORIGINAL),
        _looks_original,
    )


def _read_edition(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    combined, images = find(folder, "cars_annos.mat"), find(folder, "car_ims")
    if combined and images:
        return _read_mat(combined, "relative_im_path", images), _class_names(combined)
    if find(folder, "cars_train_annos.mat"):
        return _read_devkit(folder)
    if find(folder, "anno_train.csv"):
        return _read_kaggle(folder)
    if combined and find(folder, "cars_train"):
        raise InputError(
            f"{combined} describes car_ims/, but {folder} holds cars_train/, whose files are numbered"
            f" differently. Add that edition's own annotations: devkit/ and {_LABELLED_TEST}."
        )
    raise NotFoundError(f"there is no {'car_ims/' if combined else 'annotation file'} in {folder}")


def _read_devkit(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    labelled = find(folder, _LABELLED_TEST)
    if labelled is None:
        raise InputError(
            f"{folder} lacks {_LABELLED_TEST}. The devkit's cars_test_annos.mat has no labels, and retrieval"
            " uses the images of both folders. Add that file."
        )
    halves = [
        _read_mat(require(folder, "cars_train_annos.mat"), "fname", require(folder, "cars_train")),
        _read_mat(labelled, "fname", require(folder, "cars_test")),
    ]
    return pd.concat(halves), _class_names(require(folder, "cars_meta.mat"))


def _read_kaggle(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    # Some mirrors add a header row to each file, and a column of numbers to names.csv.
    lines = read_columns(require(folder, "names.csv"), {"name": str}, "\t")["name"]
    names = lines[~lines.str.startswith("class_id")].str.split(",").str[-1].str.strip().tolist()
    folders = dict(enumerate((name.replace("/", "-") for name in names), start=1))
    halves = []
    for half in ("train", "test"):
        file = require(folder, f"anno_{half}.csv")
        header = int(b".jpg" not in file.read_bytes().partition(b"\n")[0])
        rows = read_columns(file, {"file": str} | dict.fromkeys([*_BOX, "class"], int), ",", header)
        images = innermost(require(folder, "car_data")) / half
        halves.append(rows.assign(path=under(images, rows["class"].map(folders) + "/" + rows["file"])))
    return pd.concat(halves), names


def _read_mat(file: Path, path_column: str, images: Path) -> pd.DataFrame:
    rows = pd.DataFrame(_variable(file, "annotations"))
    if not {path_column, "class", *_BOX} <= set(rows):
        raise InputError(f"{file} lacks the classes, boxes or file names. Get the original {file.name}.")
    # The numbers are stored as a mixture of 8-bit and 16-bit integers.
    numbers = rows[["class", *_BOX]].astype("int64")
    return numbers.assign(path=under(innermost(images), rows[path_column].astype(str).str.split("/").str[-1]))


def _class_names(file: Path) -> list[str]:
    return [str(name) for name in _variable(file, "class_names")]


def _variable(file: Path, name: str) -> Any:
    try:
        return np.atleast_1d(loadmat(file, squeeze_me=True, variable_names=[name])[name])
    except (OSError, ValueError, KeyError, IndexError, MatReadError) as fault:
        raise InputError(f"Cannot read {name} from {file}: {fault}. Restore it from the archive.") from None


def _looks_original(probe: pd.DataFrame) -> bool:
    """The annotated boxes lie inside the photographs, which are of many shapes."""
    inside = (probe["bbox_x2"] <= probe["width"]) & (probe["bbox_y2"] <= probe["height"])
    return bool(inside.mean() > 0.9 and (probe["width"] != probe["height"]).mean() > 0.5)
