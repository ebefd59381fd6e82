"""The exceptions that mean "the input is wrong", as opposed to "dmlbench is wrong"."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """Bad usage or input. The message names the cause and the fix; the command line exits with 2."""


class DiskFullError(InputError):
    """No fault of a run, and every later one would meet it too."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest of them suggested."""
    choices = list(known)
    spellings = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(name.lower(), spellings, n=1)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices) or 'nothing'}.")


def require_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as fault:
        if fault.name != module:
            raise
        raise InputError(f"This needs {module}. Install dmlbench's extra: pip install 'dmlbench[{extra}]'") from None
