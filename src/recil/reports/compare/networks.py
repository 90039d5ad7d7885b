"""Finds runs of the same network or the same work, whose costs can differ only by noise."""

import math
from collections.abc import Sequence
from typing import Literal

from recil import metric
from recil.runs.results import InferenceRecord, Results

# The relative difference up to which two FLOP counts are the same. Two heads differ by less.
SAME_FLOPS_SHARE = 0.01

_SPEED_SETTINGS = ("method", "engine", "precision", "batch_size", "cuda_graphs")
_SPEED_ENVIRONMENT = ("device", "threads", "torch")


def have_same_network(first: Results, second: Results) -> bool:
    """Return whether the last models have one architecture, energy source and machine."""
    if first.is_tracked or second.is_tracked:  # recil does not know its architecture
        return False
    if _network_and_machine(first) != _network_and_machine(second):
        return False
    return _are_same_flops(
        first.tasks[-1].metrics.get(metric.FLOPS_INFERENCE),
        second.tasks[-1].metrics.get(metric.FLOPS_INFERENCE),
    )


def do_same_work(first: Results, second: Results) -> bool:
    """Return whether both train the same network with as many FLOPs, computed in the same way."""
    if not have_same_network(first, second):
        return False
    if _way_of_computing(first) != _way_of_computing(second):
        return False
    return _are_same_flops(
        first.summary.get(metric.SUMMARY_FLOPS_TRAIN),
        second.summary.get(metric.SUMMARY_FLOPS_TRAIN),
    )


def pool_prediction_energy(runs: Sequence[Results]) -> None:
    """Give all runs of one network the same energy per prediction, changing them in place.

    Otherwise the noise of their metered windows would pick a winner.
    """
    _pool_windows(runs, "inference")
    _pool_windows(runs, "station")


def _pool_windows(runs: Sequence[Results], field: Literal["inference", "station"]) -> None:
    # The measured joules are copied, since the loop below overwrites them.
    measured: list[tuple[Results, InferenceRecord, float]] = []
    for run in runs:
        window = getattr(run, field)
        if window and window.net_j is not None and run.holds_for_last_model(window):
            measured.append((run, window, window.net_j))

    def can_pool(run: Results, other: Results) -> bool:
        if other is run:
            return True
        if field == "station" and _station_rate(run) != _station_rate(other):
            return False
        return have_same_network(run, other)

    for run, window, _ in measured:
        total_j = sum(net_j for other, _, net_j in measured if can_pool(run, other))
        total_images = sum(pooled.images for other, pooled, _ in measured if can_pool(run, other))
        window.net_j = total_j * (window.images / total_images)


def _station_rate(run: Results) -> float | None:
    return run.typed_settings.predictions_per_second


def _network_and_machine(run: Results) -> tuple[object, ...]:
    settings = run.typed_settings
    last_task = run.tasks[-1]
    origin = last_task.energy
    source_and_host = (origin.source, origin.host) if origin else None
    return settings.backbone, settings.image_size, last_task.precision, source_and_host


def _way_of_computing(run: Results) -> list[object]:
    """Return the values that affect the energy and the time of one FLOP."""
    settings = run.typed_settings
    of_settings = [getattr(settings, name, None) for name in _SPEED_SETTINGS]
    of_environment = [run.environment.get(name) for name in _SPEED_ENVIRONMENT]
    return of_settings + of_environment


def _are_same_flops(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return False
    return math.isclose(first, second, rel_tol=SAME_FLOPS_SHARE)
