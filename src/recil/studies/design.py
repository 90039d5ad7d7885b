"""Lays out a study's sweeps: the paper's own on InVar-100, and else ones scaled to the data."""

from collections import Counter
from statistics import median
from typing import Any

import numpy as np

from recil.config.presets import EXP2_SEQUENCES, EXP4_JOINT_UPDATE, LEARN, SEQUENCES
from recil.config.settings import RunRequest
from recil.data.catalog import Catalog
from recil.errors import InputError
from recil.reports.study import CONSTANT, CONTEXTS, INCREMENTAL_METHODS, MEMORY, UPDATE, VARIABLE

_PAPER_METHODS = [*INCREMENTAL_METHODS, "joint"]

_FEWEST_TASKS = 4  # a joint update needs an incremental task before it and one after it
_CLASSES_PER_TASK = 3

_MEMORY_SHARE = 0.12  # the paper keeps 20 of a class's 166 photos
_FEWEST_EXEMPLARS = 5
_MOST_EXEMPLARS = 20

SweepOptionsByName = dict[str, dict[str, Any]]


def sweeps_for(settings: RunRequest, catalog: Catalog) -> SweepOptionsByName:
    """Return the options of each sweep that a study of this data runs, in order."""
    validated = {photo.context for photo in catalog.val if photo.context}
    contexts = sorted(validated.intersection(photo.context for photo in catalog.train))
    sweeps = _paper_sweeps(contexts) if settings.data == "invar100" else _scaled_sweeps(catalog)
    if len(contexts) > 1:
        sweeps[CONTEXTS] = {"method": "joint", "grid": {"train_context": contexts}}
    return sweeps


def scaled_increments(sequence: str, class_count: int) -> list[int]:
    """Return fewer and smaller tasks, whose sizes rise and fall as those of `sequence` do."""
    sizes = np.array(sequence.split(","), int)
    task_count = max(_FEWEST_TASKS, class_count // _CLASSES_PER_TASK - 1)
    task_count = min(task_count, len(sizes))
    sampled_tasks = np.linspace(0, len(sizes) - 1, task_count).round().astype(int)
    shares = sizes[sampled_tasks]

    # The first task needs two classes. The rest are apportioned by the Sainte-Laguë method.
    increments = np.array([2] + [1] * (task_count - 1))
    while increments.sum() < class_count:
        increments[np.argmax(shares / (2 * increments + 1))] += 1
    return increments.tolist()


def _paper_sweeps(contexts: list[str]) -> SweepOptionsByName:
    return {
        CONSTANT: {"method": [*_PAPER_METHODS, LEARN], "experiment": "exp1"},
        VARIABLE: {"method": _PAPER_METHODS, "experiment": "exp2", "sequence": ["1", "2"]},
        MEMORY: {"method": _PAPER_METHODS, "experiment": "exp3", "context": contexts or None},
        UPDATE: {
            "method": _PAPER_METHODS,
            "experiment": "exp4",
            "grid": {"joint_update": ["none", EXP4_JOINT_UPDATE]},
        },
    }


def _scaled_sweeps(catalog: Catalog) -> SweepOptionsByName:
    """Change one thing at a time from the constant increments, whose runs are then reused."""
    class_count = len(catalog.classes)
    if class_count <= _FEWEST_TASKS:
        raise InputError(
            f"A study needs over {_FEWEST_TASKS} classes, and the data has {class_count}.",
            "Compare methods with `recil sweep`.",
        )

    constant_increments = scaled_increments(SEQUENCES["exp1"], class_count)
    variable_increments = scaled_increments(EXP2_SEQUENCES["2"], class_count)
    middle_task = len(constant_increments) // 2
    memory_per_class = _scaled_memory_per_class(catalog)
    large_memory = max(2 * memory_per_class * class_count, len(catalog.train) // 2)

    sweeps: SweepOptionsByName = {
        CONSTANT: {"method": [*_PAPER_METHODS, LEARN]},
        VARIABLE: {"method": ["podnet", "der"], "increments": variable_increments},
        MEMORY: {"method": ["podnet", "joint"], "grid": {"memory_total": [large_memory]}},
        UPDATE: {"method": ["der", "joint"], "grid": {"joint_update": ["none", middle_task]}},
    }
    if variable_increments == constant_increments:  # too few classes to divide in another way
        del sweeps[VARIABLE]
    common = {"increments": constant_increments, "memory_per_class": memory_per_class}
    return {name: common | options for name, options in sweeps.items()}


def _scaled_memory_per_class(catalog: Catalog) -> int:
    photos_by_class = Counter(photo.class_name for photo in catalog.train)
    exemplars = round(_MEMORY_SHARE * median(photos_by_class.values()))
    return min(_MOST_EXEMPLARS, max(_FEWEST_EXEMPLARS, exemplars))
