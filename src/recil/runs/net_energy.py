"""The net energy of tasks, jobs and predictions, with its noise.

Net energy is what the machine used above its idle baseline. The noise is the net energy that the
meter could show for the same time even if the machine were idle.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from recil import metric
from recil.energy.origin import EnergyOrigin, noise_w
from recil.runs.results import InferenceRecord, Results, TaskRecord
from recil.units import JOULES_PER_KWH, energy

TOO_SMALL = "too small to measure"


class NetEnergy(NamedTuple):
    kwh: float
    noise_kwh: float

    @property
    def is_too_small(self) -> bool:
        return self.kwh <= self.noise_kwh

    def __str__(self) -> str:
        return TOO_SMALL if self.is_too_small else energy(self.kwh)


def net_kwh(metrics: Mapping[str, float]) -> float:
    """Return a window's net energy. Noise below the baseline counts as none."""
    return max(0, metrics[metric.ENERGY_NET_KWH])


def noise_kwh(origin: EnergyOrigin, seconds: float) -> float:
    """Return the noise of a window of this length."""
    return noise_w(origin.baseline_w, origin.baseline_noise_w) * seconds / JOULES_PER_KWH


def of_tasks(tasks: Iterable[TaskRecord]) -> NetEnergy | None:
    """Return the tasks' total, or None if one has no energy figure."""
    total_kwh = 0.0
    total_noise_kwh = 0.0
    for task in tasks:
        if task.energy is None or metric.ENERGY_NET_KWH not in task.metrics:
            return None
        total_kwh += net_kwh(task.metrics)
        total_noise_kwh += noise_kwh(task.energy, task.metrics[metric.TIME_TRAIN_S])
    return NetEnergy(total_kwh, total_noise_kwh)


def of_jobs(results: Results) -> NetEnergy | None:
    """Return the total of a run's whole jobs, or None if it is unknown."""
    total_kwh = results.summary.get(metric.SUMMARY_ENERGY_JOBS_KWH)
    if total_kwh is None:
        return None
    total_noise_kwh = sum(
        noise_kwh(job.energy, job.metrics[metric.JOB_TIME_S]) for job in results.jobs if job.energy
    )
    return NetEnergy(total_kwh, total_noise_kwh)


def of_a_prediction(window: InferenceRecord | None) -> NetEnergy | None:
    """Return the mean over a window's predictions, or None if it is unknown."""
    if window is None or window.net_j is None:
        return None
    total_kwh = max(0, window.net_j) / JOULES_PER_KWH
    total_noise_kwh = noise_kwh(window.energy, window.seconds)
    return NetEnergy(total_kwh / window.images, total_noise_kwh / window.images)
