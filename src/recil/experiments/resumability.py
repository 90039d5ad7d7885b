"""Checks, before it trains, that a checkpoint would hold all the tensors of a user's method."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import torch

from recil.errors import InputError, list_some, reason_for
from recil.learning.contents import tensors_in
from recil.learning.method import Method
from recil.learning.task import Task
from recil.logs import Progress, log
from recil.training.execute import run_plan
from recil.training.frozen_cache import FrozenCache
from recil.training.setup import ExperimentSetup

_TASKS = 2
_IMAGES_PER_CLASS = 2
_LEAST_EPOCH_SCALE = 1e-9  # every phase then takes one epoch


def require_resumable(setup: ExperimentSetup) -> None:
    """Learn a miniature of the first tasks, restore a second method from it, and compare them."""
    first, *later = setup.tasks[:_TASKS]
    tasks = [first, *takewhile(lambda task: task.new_classes and not task.is_joint, later)]
    tasks = [Task(task.old_classes, (_IMAGES_PER_CLASS,) * task.classes) for task in tasks]
    outside_before = _copied(_outside_tensors(setup.method_type))
    name = setup.method_type.__name__
    try:
        method = _learned(setup, tasks)
    except Exception as error:  # it may need more photos of a class
        log.warning(f"whether {name} can be resumed is not known: {reason_for(error)}")
        return

    restored = setup.new_method().to(setup.device)
    restored.restore([task.new_classes for task in tasks], tasks[-1].image_counts, method.state())
    lost = _differing(method.lasting_tensors(), restored.lasting_tensors())
    lost += _differing(_outside_tensors(setup.method_type), outside_before)
    if lost:
        raise InputError(
            f"A checkpoint of {name} would lose {list_some(lost)}.",
            "Keep tensors in the method's attributes: alone, or in modules, lists and dicts. "
            "Name in `transient` what each task sets anew.",
        )


def _learned(setup: ExperimentSetup, tasks: list[Task]) -> Method:
    method = setup.new_method()
    training = replace(setup.training, epoch_scale=_LEAST_EPOCH_SCALE)
    loader = setup.stand_in_loader(tasks[-1].image_counts)
    cache = FrozenCache(training, loader, method.early_stages)
    for task in tasks:
        run_plan(method, task, training, loader, cache, Progress("Rehearsing", 1))
    return method


def _outside_tensors(method_type: type[Method]) -> dict[str, Any]:
    """Return the tensors in the globals of the method's file, and in its classes' attributes."""
    own_types = takewhile(lambda base: base is not Method, method_type.__mro__)
    classes = {own_type.__name__: dict(vars(own_type)) for own_type in own_types}
    file_globals = vars(sys.modules[method_type.__module__])
    return tensors_in(classes) | tensors_in(file_globals, skipped=["__builtins__"])


def _copied(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {path: _as_array(tensor).copy() for path, tensor in tensors.items()}


def _differing(tensors: Mapping[str, Any], others: Mapping[str, Any]) -> list[str]:
    """Return the paths of the tensors that `others` lack, or have with other values."""
    return [
        path
        for path, tensor in tensors.items()
        if path not in others or _as_array(tensor).tobytes() != _as_array(others[path]).tobytes()
    ]


def _as_array(tensor: Any) -> Any:
    if isinstance(tensor, torch.Tensor):
        return tensor.detach().cpu().double().numpy()
    return np.asarray(tensor)
