"""The classes and cut-offs that the scores are computed for."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmlbench.errors import InputError
from dmlbench.vectors import Floats as Floats
from dmlbench.vectors import without_torch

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
