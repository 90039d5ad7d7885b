"""Checks the figures that the user logs for a task, and gives them recil's keys."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from recil import metric
from recil.errors import InputError

# recil measures the metrics of these groups itself.
_RESERVED_GROUPS = ("energy", "time", "system", "job", "summary", "data")
_FRACTIONS = "the accuracy is at most 1%: was it logged as a fraction, and not in percent?"


def task_metrics(
    accuracy: Any, images: int | None, flops_train: Any, own_metrics: Mapping[str, Any]
) -> dict[str, float]:
    """Return the figures by their keys. One that is None, NaN or infinite is left out."""
    for name in own_metrics:
        if "/" in name and name.partition("/")[0] in _RESERVED_GROUPS:
            raise InputError(f"recil measures {name} itself.", "Give your metric another name.")

    given = {**own_metrics, metric.ACCURACY_TOP1: accuracy, metric.FLOPS_TRAIN: flops_train}
    metrics = {}
    for key, value in given.items():
        read = _percentage if key.startswith("accuracy/") else _number
        if (number := read(key, value)) is not None:
            metrics[key] = number

    if images and metric.ACCURACY_TOP1 in metrics:
        from recil.runs.answers import accuracy_of_count  # SciPy is slow to import

        with_interval = accuracy_of_count(metrics[metric.ACCURACY_TOP1], int(images))
        metrics |= with_interval.as_metrics(metric.ACCURACY_TOP1)
    return metrics


def accuracies_by_task(given: Iterable[Any], task_count: int) -> list[float | None]:
    """Return the accuracy on each task so far. Those on later tasks are dropped."""
    accuracies = [_percentage("accuracy_by_task", value) for value in given]
    if len(accuracies) < task_count:
        raise InputError(
            f"accuracy_by_task has {len(accuracies)} values, after {task_count} tasks.",
            "Give the accuracy on the classes of each task so far, with None where it is unknown.",
        )
    return accuracies[:task_count]


def accuracy_flags(metrics: Mapping[str, float]) -> list[str]:
    return [_FRACTIONS] if 0 < metrics.get(metric.ACCURACY_TOP1, 0) <= 1 else []


def _number(name: str, value: Any) -> float | None:
    if value is None:
        return None
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"{name} cannot be {value!r:.60}.", "Give one number. Put settings into `params`."
        ) from None
    return number if math.isfinite(number) else None


def _percentage(name: str, value: Any) -> float | None:
    number = _number(name, value)
    if number is not None and not 0 <= round(number, 3) <= 100:
        raise InputError(f"{name} cannot be {number:g}.", "Give a percentage, from 0 to 100.")
    return number
