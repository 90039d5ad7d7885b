"""Finds runs of the same network or the same work, whose costs can differ only by noise."""

import math
from collections.abc import Sequence

from recil import metric
from recil.runs.results import InferenceRecord, Results

SAME_FLOPS_SHARE = 0.01  # heads differ by less


def have_same_network(run: Results, other: Results) -> bool:
    """Return whether the last models are of one architecture, on one kind of meter and machine."""

    def kind(one: Results) -> tuple[object, ...]:
        origin, recipe = one.tasks[-1].energy, one.typed_settings
        where = origin and (origin.source, origin.host)
        return recipe.backbone, recipe.image_size, one.tasks[-1].precision, where

    flops = [one.tasks[-1].metrics.get(metric.FLOPS_INFERENCE, math.nan) for one in (run, other)]
    return kind(run) == kind(other) and math.isclose(*flops, rel_tol=SAME_FLOPS_SHARE)


def do_same_work(run: Results, other: Results) -> bool:
    """Return whether both train the same network with as many FLOPs, computed in the same way."""

    def way(one: Results) -> tuple[object, ...]:
        names = ("method", "engine", "precision", "batch_size", "cuda_graphs")
        settings = [getattr(one.typed_settings, name, None) for name in names]
        return settings, [one.environment.get(key) for key in ("device", "threads", "torch")]

    flops = [one.summary.get(metric.SUMMARY_FLOPS_TRAIN, math.nan) for one in (run, other)]
    is_alike = have_same_network(run, other) and way(run) == way(other)
    return is_alike and math.isclose(*flops, rel_tol=SAME_FLOPS_SHARE)


def pool_energy_of_use(runs: Sequence[Results]) -> None:
    """Change the runs' windows of use in place. Otherwise their noise would pick a winner."""
    for kind in ("inference", "station"):
        windows: list[tuple[Results, InferenceRecord, float]] = [
            (run, window, window.net_j)
            for run in runs
            if (window := getattr(run, kind))
            and window.net_j is not None
            and run.holds_for_last_model(window)
        ]
        for run, window, _ in windows:
            same = [
                (net_j, one.images)
                for other, one, net_j in windows
                if other is run
                or (have_same_network(run, other) and _rate(run, kind) == _rate(other, kind))
            ]
            net_j, images = map(sum, zip(*same, strict=True))
            window.net_j = net_j * (window.images / images)


def _rate(run: Results, kind: str) -> float | None:
    return run.typed_settings.predictions_per_second if kind == "station" else None
