"""Checks of a loss's arguments and of the batch that it is called on."""

from numbers import Integral, Real

import numpy as np
import torch
from numpy.typing import NDArray

from dmlbench.errors import InputError, unknown

# Far beyond any use, and far below the distance at which `pairs.FAR` parks the pairs that do not count.
LARGEST_NUMBER = 1e6


def number(name: str, value: object, least: float = 0, most: float = LARGEST_NUMBER) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value < least or not value <= most:
        raise InputError(f"{name} is {value!r}. Give a number from {least:g} to {most:,.0f}.")
    return float(value)


def positive(name: str, value: object) -> float:
    """A scale or a temperature: a number that may be divided by."""
    return number(name, value, least=1 / LARGEST_NUMBER)


def count(name: str, value: object, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise InputError(f"{name} is {value!r}. Give a whole number from 1 to {most:,}.")
    return int(value)


def choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise unknown(name, str(value), choices)
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} is {value!r}. Give True or False.")
    return value


def batch(embeddings: object, labels: object) -> None:
    if not isinstance(embeddings, torch.Tensor) or not isinstance(labels, torch.Tensor):
        raise InputError(
            f"A loss takes two tensors, but embeddings is a {type(embeddings).__name__} and labels a "
            f"{type(labels).__name__}. Convert them with torch.as_tensor."
        )
    shape = embeddings.shape
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"The embeddings have shape {tuple(shape)}. Give a non-empty (rows, dim) matrix.")
    if labels.shape != (shape[0],):
        raise InputError(
            f"The labels have shape {tuple(labels.shape)}. Give one label for each row: shape ({shape[0]},)."
        )
    if not embeddings.is_floating_point():
        raise InputError(f"The embeddings are {embeddings.dtype}. Convert them with .float().")
    if labels.is_floating_point() or labels.is_complex() or labels.dtype == torch.bool:
        raise InputError(f"The labels are {labels.dtype}. Give integer class labels, such as torch.int64.")


def row_pairs(pairs: object, rows: int) -> NDArray[np.int64]:
    if not isinstance(pairs, torch.Tensor) or pairs.shape[1:] != (2,):
        got = f"has shape {tuple(pairs.shape)}" if isinstance(pairs, torch.Tensor) else f"is a {type(pairs).__name__}"
        raise InputError(f"pairs {got}. Give a tensor of shape (pairs, 2), with two row numbers in each line.")
    if pairs.is_floating_point() or pairs.is_complex() or pairs.dtype == torch.bool:
        raise InputError(f"pairs is {pairs.dtype}. Give row numbers, such as torch.int64.")
    listed = pairs.numpy(force=True).astype(np.int64)
    if len(outside := listed[(listed < 0) | (listed >= rows)]):
        raise InputError(f"pairs names row {outside[0]}, but the rows are numbered from 0 to {rows - 1}.")
    return listed


def proxies(embeddings: torch.Tensor, labels: NDArray[np.int64], proxies: torch.Tensor) -> None:
    dim = proxies.shape[1]
    if embeddings.shape[1] != dim:
        width = embeddings.shape[1]
        raise InputError(f"The embeddings are {width} wide and the proxies {dim}. Create the loss with dim={width}.")
    per_class(embeddings, labels, proxies, "proxies")


def per_class(embeddings: torch.Tensor, labels: NDArray[np.int64], learned: torch.Tensor, name: str) -> None:
    classes = learned.shape[0]
    if embeddings.device != learned.device:
        raise InputError(
            f"The embeddings are on {embeddings.device} and the {name} on {learned.device}. "
            "Move the loss with loss.to(device)."
        )
    outside = labels[(labels < 0) | (labels >= classes)]
    if len(outside):
        raise InputError(
            f"Label {outside[0]} is outside the {classes} {name}. "
            f"Number the classes from 0 to {classes - 1}, or raise num_classes."
        )
