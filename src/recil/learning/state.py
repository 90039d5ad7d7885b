"""Turns all that a method holds into named tensors, and back.

Parameters and buffers go under their paths. Plain attributes, such as a dict of tensors, are
pickled without their tensors. That pickle can name only containers and the classes in the method's
own file, so a checkpoint still runs no code that it brings along.
"""

import io
import pickle
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recil.errors import InputError
from recil.learning.contents import contents, joined, plain_attributes, tensors_in, weights_of

LAYOUT = "#layout"  # the pickle, as bytes; its tensors are #0, #1 and so on
_LIBRARIES = ("torch.", "torchvision.", "timm.", "transformers.", "recil.models.")
_CONTAINERS = {
    "builtins": ("dict", "list", "set", "int", "float", "range"),
    "collections": ("Counter", "OrderedDict", "defaultdict", "deque"),
    "types": ("SimpleNamespace",),
}


def weights_by_path(method: nn.Module, skipped: Collection[str] = ()) -> dict[str, Tensor]:
    """Return the parameters and buffers of each module in `method`, under its first path."""
    return {
        joined(path, name): tensor
        for path, module in _modules_once(method, skipped).items()
        for name, tensor in weights_of(module).items()
    }


def attribute_state(method: nn.Module, skipped: Collection[str]) -> dict[str, Tensor]:
    """Return the tensors from which `load_state` restores the method's plain attributes."""
    held = contents(method)
    attributes = {}
    buffers = set()
    for path, module in _modules_once(method, skipped).items():
        is_from_library = type(module).__module__.startswith(_LIBRARIES)
        for name, value in plain_attributes(module).items():
            is_wanted = not is_from_library or tensors_in(value)
            if is_wanted and joined(path, name) not in skipped and _survives(value, method, held):
                attributes[path, name] = value
        buffers |= {joined(path, name) for name in module._buffers}
    return _Pickler(method, held).as_state((attributes, sorted(buffers)))


def load_state(method: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load weights and attributes into a method whose modules exist. Shapes may change."""
    held = contents(method)
    device = _device_of(method)
    buffers: list[str] = []
    attributes = {}
    try:
        if LAYOUT in state:
            attributes, buffers = _Unpickler(method, held, state).load()
        for path, saved in state.items():
            if not path.startswith("#"):
                _load_weight(held, path, saved.to(device, copy=True), is_buffer=path in buffers)
        for (path, name), value in attributes.items():
            setattr(held[path], name, value)
    except (KeyError, pickle.UnpicklingError) as error:
        raise InputError(
            f"The checkpoint holds {error}, which {type(method).__name__} does not have.",
            "Create each module in build or grow, and keep its name while a run is in use.",
        ) from None


def _load_weight(held: Mapping[str, Any], path: str, saved: Tensor, is_buffer: bool) -> None:
    if path in held or not is_buffer:
        held[path].data = saved
    else:  # a step has registered it
        owner, _, name = path.rpartition(".")
        held[owner].register_buffer(name, saved)


def _modules_once(method: nn.Module, skipped: Collection[str]) -> dict[str, nn.Module]:
    first_paths: dict[nn.Module, str] = {}
    for path, value in contents(method, skipped).items():
        if isinstance(value, nn.Module):
            first_paths.setdefault(value, path)
    return {path: module for module, path in first_paths.items()}


def _device_of(method: nn.Module) -> torch.device:
    return next(method.parameters(), torch.empty(0)).device


def _survives(value: object, method: nn.Module, held: Mapping[str, Any]) -> bool:
    """Return whether `value` can be saved and loaded. If not, `build` or `grow` must set it."""
    with suppress(pickle.PickleError, AttributeError, TypeError):
        _Unpickler(method, held, _Pickler(method, held).as_state(value)).load()
        return True
    return False


class _Pickler(pickle.Pickler):
    """Refers to the method's modules and weights by path, and to other tensors by number."""

    def __init__(self, method: nn.Module, held: Mapping[str, Any]) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._device = _device_of(method)
        self._own_file = type(method).__module__
        self._state: dict[str, Tensor] = {}
        self._references: dict[int, tuple[str, str]] = {}
        for path, module in held.items():
            if isinstance(module, nn.Module):
                self._references.setdefault(id(module), ("held", path))
                for name, tensor in weights_of(module).items():
                    self._references.setdefault(id(tensor), ("held", joined(path, name)))

    def as_state(self, value: object) -> dict[str, Tensor]:
        self.dump(value)
        layout = torch.frombuffer(bytearray(self._file.getvalue()), dtype=torch.uint8)
        return {LAYOUT: layout, **self._state}

    def persistent_id(self, value: object) -> tuple[str, str] | None:
        if isinstance(value, type) and value.__module__ == self._own_file:
            return "class", value.__name__
        is_new = id(value) not in self._references
        if is_new and isinstance(value, Tensor | np.ndarray | np.generic):
            key = f"#{len(self._state)}"
            tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
            self._state[key] = tensor.detach()
            self._references[id(value)] = (self._kind_of(value), key)
        return self._references.get(id(value))

    def _kind_of(self, value: object) -> str:
        if not isinstance(value, Tensor):
            return "array" if isinstance(value, np.ndarray) else "number"
        if isinstance(value, nn.Parameter):
            return "parameter"
        if self._device.type == "cpu":  # it may resume on a GPU, where ids stay on the CPU
            return "tensor" if value.is_floating_point() else "cpu tensor"
        return "cpu tensor" if value.is_cpu else "tensor"


class _Unpickler(pickle.Unpickler):
    def __init__(
        self, method: nn.Module, held: Mapping[str, Any], state: Mapping[str, Tensor]
    ) -> None:
        super().__init__(io.BytesIO(state[LAYOUT].numpy().tobytes()))
        self._own_file = sys.modules[type(method).__module__]
        self._device = _device_of(method)
        self._state = state
        self._loaded = dict(held)

    def find_class(self, module: str, name: str) -> type:
        if name in _CONTAINERS.get(module, ()):
            return resolve_name(f"{module}:{name}")
        raise pickle.UnpicklingError(f"{module}.{name}")

    def persistent_load(self, reference: tuple[str, str]) -> object:
        kind, key = reference
        if kind == "class":
            return self._own_class(key)
        if kind != "held" and key not in self._loaded:
            self._loaded[key] = self._as_kind(kind, self._state[key])
        return self._loaded[key]

    def _own_class(self, name: str) -> type:
        found = getattr(self._own_file, name, None)
        if isinstance(found, type) and found.__module__ == self._own_file.__name__:
            return found
        raise pickle.UnpicklingError(name)

    def _as_kind(self, kind: str, saved: Tensor) -> object:
        device = self._device if kind in ("tensor", "parameter") else "cpu"
        tensor = saved.to(device, copy=True)
        if kind == "parameter":
            return nn.Parameter(tensor, requires_grad=tensor.is_floating_point())
        if kind == "array":
            return tensor.numpy()
        if kind == "number":
            return tensor.numpy()[()]
        return tensor
