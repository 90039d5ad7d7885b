"""Net energy with its noise: the figure that a meter can show while the machine is idle."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from recil import metric
from recil.energy.origin import EnergyOrigin
from recil.energy.window import JOULES_PER_KWH, noise_w
from recil.runs.results import InferenceRecord, Results, TaskRecord
from recil.units import energy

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
    return noise_w(origin.baseline_w, origin.baseline_noise_w) * seconds / JOULES_PER_KWH


def of_tasks(tasks: Iterable[TaskRecord]) -> NetEnergy | None:
    """Return the tasks' total, or None if one has no energy figure."""
    kwh = noise = 0.0
    for task in tasks:
        if task.energy is None or metric.ENERGY_NET_KWH not in task.metrics:
            return None
        kwh += net_kwh(task.metrics)
        noise += noise_kwh(task.energy, task.metrics[metric.TIME_TRAIN_S])
    return NetEnergy(kwh, noise)


def of_jobs(results: Results) -> NetEnergy | None:
    """Return the total of a run's whole jobs, or None if it is unknown."""
    if (kwh := results.summary.get(metric.SUMMARY_ENERGY_JOBS_KWH)) is None:
        return None
    jobs = [(job.energy, job.metrics[metric.JOB_TIME_S]) for job in results.jobs if job.energy]
    return NetEnergy(kwh, sum(noise_kwh(*job) for job in jobs))


def of_a_prediction(window: InferenceRecord | None) -> NetEnergy | None:
    if window is None or window.net_j is None:
        return None
    kwh, noise = max(0, window.net_j) / JOULES_PER_KWH, noise_kwh(window.energy, window.seconds)
    return NetEnergy(kwh / window.images, noise / window.images)
