"""Lays out a study's sweeps: the paper's own on InVar-100, and else ones scaled to the data."""

from collections import Counter
from statistics import median
from typing import Any

import numpy as np

from recil.config.presets import EXP2_SEQUENCES, EXP4_JOINT_UPDATE, LEARN, SEQUENCES
from recil.config.settings import RunRequest
from recil.data.catalog import Catalog
from recil.errors import InputError

CONSTANT, VARIABLE, MEMORY, UPDATE, CONTEXTS = (
    "constant",
    "variable",
    "memory",
    "update",
    "contexts",
)
INCREMENTAL_METHODS = ("podnet", "der", "foster", "pod-aanet")
_ALL_METHODS = [*INCREMENTAL_METHODS, "joint"]
# A joint update needs a task before it and one after it.
_FEWEST_TASKS, _CLASSES_A_TASK = 4, 3
# The paper keeps 20 of a class's 166 photos.
_MEMORY_SHARE, _FEWEST_EXEMPLARS, _MOST_EXEMPLARS = 0.12, 5, 20

Sweeps = dict[str, dict[str, Any]]  # each one's options, by its name


def sweeps_for(settings: RunRequest, catalog: Catalog) -> Sweeps:
    contexts = sorted({photo.context for photo in catalog.val if photo.context})
    sweeps = _published(contexts) if settings.data == "invar100" else _scaled(catalog)
    if len(contexts) > 1:
        sweeps[CONTEXTS] = {"method": "joint", "grid": {"train_context": contexts}}
    return sweeps


def scaled_increments(sequence: str, classes: int) -> list[int]:
    """Return fewer and smaller tasks, whose sizes rise and fall as those of `sequence` do."""
    sizes = np.array(sequence.split(","), int)
    tasks = min(len(sizes), max(_FEWEST_TASKS, classes // _CLASSES_A_TASK - 1))
    shares = sizes[np.linspace(0, len(sizes) - 1, tasks).round().astype(int)]
    increments = np.array([2] + [1] * (tasks - 1))
    while increments.sum() < classes:  # Sainte-Laguë's apportionment
        increments[np.argmax(shares / (2 * increments + 1))] += 1
    return increments.tolist()


def _published(contexts: list[str]) -> Sweeps:
    own: Sweeps = {
        CONSTANT: {"experiment": "exp1", "method": [*_ALL_METHODS, LEARN]},
        VARIABLE: {"experiment": "exp2", "sequence": ["1", "2"]},
        MEMORY: {"experiment": "exp3", "context": contexts or None},
        UPDATE: {"experiment": "exp4", "grid": {"joint_update": ["none", EXP4_JOINT_UPDATE]}},
    }
    return {name: {"method": _ALL_METHODS, **options} for name, options in own.items()}


def _scaled(catalog: Catalog) -> Sweeps:
    """Change one thing at a time from the constant increments, whose runs are then reused."""
    if (classes := len(catalog.classes)) <= _FEWEST_TASKS:
        raise InputError(
            f"A study needs over {_FEWEST_TASKS} classes, and the data has {classes}.",
            "Compare methods with `recil sweep`.",
        )
    photos = median(Counter(photo.class_name for photo in catalog.train).values())
    memory = min(_MOST_EXEMPLARS, max(_FEWEST_EXEMPLARS, round(_MEMORY_SHARE * photos)))
    increments = scaled_increments(SEQUENCES["exp1"], classes)
    own: Sweeps = {
        CONSTANT: {"method": [*_ALL_METHODS, LEARN]},
        VARIABLE: {
            "method": ["podnet", "der"],
            "increments": scaled_increments(EXP2_SEQUENCES["2"], classes),
        },
        MEMORY: {
            "method": ["podnet", "joint"],
            "grid": {"memory_total": [max(2 * memory * classes, len(catalog.train) // 2)]},
        },
        UPDATE: {
            "method": ["der", "joint"],
            "grid": {"joint_update": ["none", len(increments) // 2]},
        },
    }
    if own[VARIABLE]["increments"] == increments:  # too few classes to share out otherwise
        del own[VARIABLE]
    shared = {"increments": increments, "memory_per_class": memory}
    return {name: shared | options for name, options in own.items()}
