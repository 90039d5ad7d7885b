"""Finds the modules and tensors that an object holds, however deep it keeps them."""

import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn

_MODULE_INTERNALS = frozenset(vars(nn.Module()))


def contents(root: object, skipped: Collection[str] = ()) -> dict[str, Any]:
    """Return each module, tensor and array in `root` by its dotted path. One may have several.

    The paths in `skipped` are not entered.
    """
    found = {}

    def visit(path: str, value: object, ancestors: set[int]) -> None:
        if path in skipped or id(value) in ancestors:
            return
        if isinstance(value, nn.Module | Tensor | np.ndarray):
            found[path] = value
        for name, part in _parts(value):
            visit(joined(path, name), part, ancestors | {id(value)})

    visit("", root, set())
    return found


def tensors_in(root: object, skipped: Collection[str] = ()) -> dict[str, Any]:
    """Return the tensors and arrays among `contents`."""
    found = contents(root, skipped)
    return {path: value for path, value in found.items() if not isinstance(value, nn.Module)}


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    """Return a module's own parameters and lasting buffers, without those of its children."""
    tensors = {**module._parameters, **module._buffers}
    return {
        name: tensor
        for name, tensor in tensors.items()
        if tensor is not None and name not in module._non_persistent_buffers_set
    }


def plain_attributes(module: nn.Module) -> dict[str, Any]:
    """Return the attributes of a module that torch knows nothing of."""
    return {name: value for name, value in vars(module).items() if name not in _MODULE_INTERNALS}


def joined(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def _parts(value: Any) -> Iterator[tuple[object, object]]:
    if isinstance(value, nn.Module):
        yield from weights_of(value).items()
        yield from value._modules.items()
        yield from plain_attributes(value).items()
    elif isinstance(value, Mapping):
        for position, (key, item) in enumerate(value.items()):
            yield key if isinstance(key, str | int) else position, item
    elif isinstance(value, list | tuple | deque):
        yield from enumerate(value)
    elif _may_hold_tensors(value):
        yield from vars(value).items()


def _may_hold_tensors(value: object) -> bool:
    """Leave out functions and classes, and objects such as a logger, which lead everywhere."""
    package = type(value).__module__.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and not isinstance(value, SimpleNamespace)
    return hasattr(value, "__dict__") and not is_standard and not isinstance(value, type)
