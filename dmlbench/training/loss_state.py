"""What a user's loss keeps between steps, beside its parameters: buffers, plain tensors, counters and flags."""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_TORCHS_OWN = frozenset(vars(nn.Module()))
_SCALARS = "loss scalars"


def _attributes(loss: nn.Module) -> Iterator[tuple[str, object, str, Any]]:
    """Each with its path, its holder and its name. A wrapped callable object holds some too."""
    for path, module in loss.named_modules():
        for holder in (module, getattr(module, "function", None)):
            own = {**getattr(holder, "__dict__", {}), **getattr(holder, "_buffers", {})}
            for name in own.keys() - _TORCHS_OWN:
                yield f"held/{path}/{'' if holder is module else 'function/'}{name}", holder, name, own[name]


def held_state(loss: nn.Module) -> dict[str, Tensor]:
    found = {path: value for path, _, _, value in _attributes(loss)}
    scalars = {path: value for path, value in found.items() if type(value) in (bool, int, float, str, type(None))}
    text = torch.tensor(list(json.dumps(scalars).encode()), dtype=torch.uint8)
    tensors = {path: value.detach() for path, value in found.items() if type(value) is Tensor}
    return tensors | {_SCALARS: text}


def restore_held_state(loss: nn.Module, saved: dict[str, Tensor], device: str) -> None:
    """By assignment, as a tensor may have grown, or not have existed at the start."""
    values = json.loads(bytes(saved[_SCALARS].tolist()))
    values |= {path: tensor.to(device) for path, tensor in saved.items() if path.startswith("held/")}
    for path, value in values.items():
        _, module, *function, name = path.split("/")
        holder = loss.get_submodule(module)
        setattr(holder.function if function else holder, name, value)


def containers(loss: nn.Module) -> dict[str, list[object]]:
    """The items of each list, dictionary or queue. A checkpoint cannot hold these."""
    return {
        path: list(value.values() if isinstance(value, dict) else value)
        for path, _, _, value in _attributes(loss)
        if isinstance(value, list | dict | set | deque)
    }


def same_items(first: dict[str, list[object]], second: dict[str, list[object]]) -> bool:
    ids = [{path: list(map(id, items)) for path, items in each.items()} for each in (first, second)]
    return ids[0] == ids[1]


def refuse_unowned_parameters(value: Tensor, owner: nn.Module) -> None:
    """A parameter that no optimiser knows would stay at its random start, and the loss would look worse than it is."""
    owned, seen = {id(parameter) for parameter in owner.parameters()}, set()
    waiting: list[Any] = [value.grad_fn]
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        if isinstance(leaf := getattr(node, "variable", None), nn.Parameter) and id(leaf) not in owned:
            raise RuntimeError(
                f"The loss uses a parameter of shape {tuple(leaf.shape)} that would never be trained. Make it, or its"
                " module, an attribute of the loss (a list needs nn.ModuleList), or freeze it with"
                " requires_grad_(False)."
            )
        waiting += [earlier for earlier, _ in node.next_functions]
