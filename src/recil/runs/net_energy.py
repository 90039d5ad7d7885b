"""The net energy of tasks, jobs and predictions, with its noise.

Net energy is what the machine used above its idle baseline. The noise is the net energy that the
meter could show for the same time even if the machine were idle. A figure within the noise is left
out of a run's metrics, where it would sort as the best.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from recil import metric
from recil.energy.origin import EnergyOrigin, noise_w
from recil.runs.results import InferenceRecord, JobRecord, LostWork, Results, TaskRecord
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


def noise_kwh(origin: EnergyOrigin, seconds: float) -> float:
    """Return the noise of a window of this length."""
    return noise_w(origin.baseline_w or 0, origin.baseline_noise_w) * seconds / JOULES_PER_KWH


def of_window(
    metrics: Mapping[str, float], origin: EnergyOrigin | None, seconds: float | None
) -> NetEnergy | None:
    """Return a window's net energy, or None if it is unknown. Noise below the baseline is none."""
    if origin is None or origin.baseline_w is None or seconds is None:
        return None
    if metric.ENERGY_NET_KWH in metrics:
        kwh = metrics[metric.ENERGY_NET_KWH]
    elif metric.ENERGY_GROSS_KWH in metrics:  # it was too small to be recorded
        kwh = metrics[metric.ENERGY_GROSS_KWH] - origin.baseline_w * seconds / JOULES_PER_KWH
    else:
        return None
    return NetEnergy(max(0, kwh), noise_kwh(origin, seconds))


def of_tasks(tasks: Iterable[TaskRecord]) -> NetEnergy | None:
    """Return the tasks' total, or None if one has no energy figure."""
    return _total(
        of_window(task.metrics, task.energy, task.metrics[metric.TIME_TRAIN_S]) for task in tasks
    )


def of_lost_work(results: Results) -> NetEnergy | None:
    """Return the total of the lost and undone tasks, or None if it is unknown or there are none."""
    lost_work = results.lost_work
    if not lost_work or not _have_one_source([*results.tasks, *lost_work]):
        return None
    return _total(of_window(work.metrics, work.energy, work.seconds) for work in lost_work)


def of_jobs(results: Results) -> NetEnergy | None:
    """Return the total of a run's whole jobs, or None if it is unknown."""
    if not (results.has_all_jobs and _have_one_source(results.jobs)):
        return None
    return _total(map(_of_job, results.jobs))


def _of_job(job: JobRecord) -> NetEnergy | None:
    if job.energy is None or metric.JOB_COVERAGE not in job.metrics:
        return None
    kwh = job.metrics.get(metric.JOB_NET_KWH, 0)  # it is left out if too small
    return NetEnergy(kwh, noise_kwh(job.energy, job.metrics[metric.JOB_TIME_S]))


def _have_one_source(records: Iterable[TaskRecord | LostWork | JobRecord]) -> bool:
    return len({record.energy.source if record.energy else None for record in records}) == 1


def _total(energies: Iterable[NetEnergy | None]) -> NetEnergy | None:
    total = NetEnergy(0, 0)
    for part in energies:
        if part is None:
            return None
        total = NetEnergy(total.kwh + part.kwh, total.noise_kwh + part.noise_kwh)
    return total


def of_a_prediction(window: InferenceRecord | None) -> NetEnergy | None:
    """Return the mean over a window's predictions, or None if it is unknown."""
    if window is None or window.net_j is None:
        return None
    total_kwh = max(0, window.net_j) / JOULES_PER_KWH
    total_noise_kwh = noise_kwh(window.energy, window.seconds)
    return NetEnergy(total_kwh / window.images, total_noise_kwh / window.images)


def of_last_model(results: Results, window: InferenceRecord | None) -> NetEnergy | None:
    """Return the energy of a prediction in a window, if that holds for the run's last model."""
    if window is None or window.energy.source != results.energy_source:
        return None
    return of_a_prediction(window) if results.holds_for_last_model(window) else None
