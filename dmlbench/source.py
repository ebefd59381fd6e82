"""Digests of the source code that produces a number."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from dmlbench.files import digest

_ROOT = Path(__file__).parent.parent
# No number depends on these. Rewording an error or registering another loss should not outdate a result.
_PLUMBING = {"dmlbench", "dmlbench.errors", "dmlbench.files", "dmlbench.source", "dmlbench.losses.registry"}


def source_digest(*modules: str) -> str:
    return digest(sources(modules))


def sources(modules: Iterable[str]) -> dict[str, str]:
    """The digest of each of these dmlbench modules, and of each that they import, as on disk now."""
    found: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module in found or module in _PLUMBING or (file := _file_of(module)) is None:
            continue
        text = file.read_bytes()
        found[module] = hashlib.sha256(text).hexdigest()
        waiting.extend(_imports(text))
    return found


def _file_of(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split("."))
    return next((file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()), None)


@cache
def _imports(text: bytes) -> frozenset[str]:
    return frozenset(name for name in imported_names(text) if name.startswith("dmlbench."))


def imported_names(text: bytes) -> Iterator[str]:
    """Every dotted name that the code imports. The package has no relative imports: ruff forbids them."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
