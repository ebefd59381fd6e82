"""The text that names a loss, such as `triplet` or `triplet(margin=0.2, mining="hard")`."""

import ast
from dataclasses import dataclass
from typing import Any

from dmlbench.errors import InputError

BASELINE = "none"


@dataclass(frozen=True)
class LossSpec:
    label: str
    name: str
    arguments: dict[str, Any]
    # The SPEC as it was written, where the label is a display name or the arguments have been completed.
    text: str = ""


def parse_spec(text: str) -> LossSpec:
    """Read a loss's name and arguments. Arguments are literals; nothing is evaluated."""
    label = text.strip()
    try:
        match ast.parse(label, mode="eval").body:
            case ast.Name(id=name):
                return LossSpec(label, name, {}, label)
            case ast.Call(func=ast.Name(id=name), args=[], keywords=keywords):
                arguments = {keyword.arg: _literal(keyword.value) for keyword in keywords if keyword.arg}
                if len(arguments) == len(keywords):
                    return LossSpec(label, name, arguments, label)
    except (SyntaxError, ValueError, TypeError):
        pass
    raise InputError(
        f"Cannot read the loss {text!r}. Write one name, such as triplet, or a name with literal arguments,"
        " each named once, such as 'triplet(margin=0.2)'. `dmlbench list` shows the names."
    )


def _literal(node: ast.expr) -> Any:
    # A shell eats the quotes of mining="hard", and TOML spells its booleans in lower case.
    if isinstance(node, ast.Name):
        return {"true": True, "false": False}.get(node.id, node.id)
    return ast.literal_eval(node)
