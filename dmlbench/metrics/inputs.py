"""Checks the arguments of the scores: the rows, their classes and the cut-offs."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmlbench.errors import InputError
from dmlbench.vectors import Floats, check_size, read_labels, read_rows, without_torch

Integers = NDArray[np.intp]


def number_classes(labels: list[int | str]) -> tuple[NDArray[Any], Integers]:
    """The distinct labels in order, and the position of each row's label among them."""
    distinct = set(labels)
    if len({type(label) for label in distinct}) > 1:
        raise InputError("The labels mix integers and strings. Use one kind, for queries and gallery alike.")
    names = sorted(distinct)
    position = {name: index for index, name in enumerate(names)}
    column = np.array(names)
    if column.dtype.kind == "f":  # Integers that no one NumPy type holds.
        column = np.array(names, dtype=object)
    return column, np.array([position[label] for label in labels], dtype=np.intp)


def read_cutoffs(k: Any) -> list[int]:
    """The values of K for Recall@K."""
    values = without_torch(k)
    values = values.tolist() if isinstance(values, np.ndarray) else values
    cutoffs = list(values) if isinstance(values, Iterable) else [values]
    if not all(isinstance(cutoff, Integral) and int(cutoff) >= 1 for cutoff in cutoffs):
        raise InputError(f"`k` must be whole numbers of at least 1, such as (1, 2, 4, 8), not {k!r}.")
    return [int(cutoff) for cutoff in cutoffs]


def read_sets(embeddings: Any, labels: Any, gallery: Any, gallery_labels: Any) -> tuple[Floats, list[int | str], int]:
    """The queries followed by the gallery, their labels, and the number of queries."""
    rows = read_rows(embeddings, "embeddings")
    check_size("`embeddings`", *rows.shape)
    row_labels = read_labels(labels, "labels", len(rows))
    if gallery is None:
        if gallery_labels is not None:
            raise InputError("`gallery_labels` was given without `gallery`. Pass both or neither.")
        return rows, row_labels, len(rows)
    others = read_rows(gallery, "gallery")
    if others.shape[1] != rows.shape[1]:
        raise InputError(
            f"`embeddings` has {rows.shape[1]} columns but `gallery` has {others.shape[1]}. "
            "Embed both with the same model."
        )
    check_size("`embeddings` with `gallery`", len(rows) + len(others), rows.shape[1])
    row_labels += read_labels(gallery_labels, "gallery_labels", len(others))
    return np.concatenate([rows, others]), row_labels, len(rows)
