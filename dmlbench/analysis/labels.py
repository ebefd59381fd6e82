"""Finds a loss in a table, however its SPEC is spaced, quoted or ordered."""

from collections.abc import Iterable

from dmlbench.config.spec import parse_spec
from dmlbench.errors import InputError


def find_loss(typed: str, labels: Iterable[str]) -> str | None:
    known = list(labels)
    if typed.strip() in known:
        return typed.strip()
    return next((label for label in known if _meaning(label) == _meaning(typed)), None)


def _meaning(label: str) -> object:
    try:
        spec = parse_spec(label)
    except InputError:
        return label
    return spec.name, spec.arguments
