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


def find_variant(typed: str, labels: Iterable[str]) -> str | None:
    """The loss itself, or else its only variant, as under each protocol of a sweep."""
    known = list(labels)
    variants = [label for label in known if find_loss(typed, [label.rpartition(" [")[0]])]
    return find_loss(typed, known) or (variants[0] if len(variants) == 1 else None)
