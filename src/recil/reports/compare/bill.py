"""Works out what a setting costs a plant in a year: its energy, the idle PC and wrong answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from recil import metric
from recil.config.comparison import CostSettings
from recil.reports.compare.costs import ENERGY, energy_meaning
from recil.reports.compare.groups import RunGroup
from recil.runs import net_energy
from recil.runs.net_energy import NetEnergy
from recil.runs.results import Results
from recil.units import JOULES_PER_KWH

_DAYS_PER_YEAR = 365
_ASSUMED_PRICE_PER_KWH = 0.25
_EXAMPLE_PREDICTIONS_PER_DAY = 10_000


@dataclass(frozen=True)
class YearlyEnergy:
    """The parts of a year's energy, with a task every `--days-per-task` days.

    The predictions and the idle time are worked out for an example if the user gave no figure.
    """

    meaning: str  # how it was obtained: "measured by a plug"
    has_updates: bool  # False if the runs have one task, which is then repeated
    training_kwh: float
    training_is_too_small: bool
    overhead_kwh: float | None  # of start-up, evaluation and export; None if unknown
    predictions_per_day: float
    predictions_kwh: float | None  # None if they were not metered, or too small to measure
    predictions_were_metered: bool
    idle_w: float
    idle_hours_per_day: float

    @property
    def idle_kwh(self) -> float:
        return self.idle_w * self.idle_hours_per_day * _DAYS_PER_YEAR / 1000


@dataclass(frozen=True)
class YearlyBill:
    """A year's energy and wrong answers, and their prices in the currency of `settings`."""

    settings: CostSettings
    energy: YearlyEnergy | None  # None if the runs have no energy total
    wrong_answers: float | None  # None if the user gave no price for them

    @property
    def price_per_kwh(self) -> float:
        given = self.settings.price_per_kwh
        return _ASSUMED_PRICE_PER_KWH if given is None else given

    @property
    def kwh_by_item(self) -> dict[str, float]:
        """The energy that is billed: the net energy if it is measurable, and what was asked for."""
        energy = self.energy
        if energy is None:
            return {}

        net_kwh = energy.training_kwh + (energy.overhead_kwh or 0)
        if self.settings.predictions_per_day:
            net_kwh += energy.predictions_kwh or 0

        items = {}
        is_only_noise = energy.training_is_too_small and net_kwh == energy.training_kwh
        if not is_only_noise:
            items["Net energy"] = net_kwh
        if self.settings.hours_per_day is not None:
            items["Idle workstation"] = energy.idle_kwh
        return items

    @property
    def wrong_answers_price(self) -> float | None:
        if self.wrong_answers is None or self.settings.price_per_error is None:
            return None
        return self.wrong_answers * self.settings.price_per_error

    @property
    def price_by_item(self) -> dict[str, float]:
        prices = {item: kwh * self.price_per_kwh for item, kwh in self.kwh_by_item.items()}
        if self.wrong_answers_price is not None:
            prices["Wrong answers"] = self.wrong_answers_price
        return prices


def bill_of_group(group: RunGroup, settings: CostSettings) -> YearlyBill:
    """Return the bill of a year in which a group's setting is used as in its runs."""
    task_kwh = None
    if group.spread(ENERGY.total):
        task_kwh = [point.mean for point in group.series(ENERGY.key)]
    last_accuracy = group.series(group.accuracy_key)[-1].mean
    return yearly_bill(group.runs, task_kwh, last_accuracy, settings)


def yearly_bill(
    runs: Sequence[Results],
    task_kwh: Sequence[float] | None,
    last_accuracy: float,
    settings: CostSettings,
) -> YearlyBill:
    """Return the bill of a year with a task every `settings.days_per_task` days.

    Args:
        runs: Finished runs of one setting, which give the overhead, predictions and idle power.
        task_kwh: Each task's training energy, or None if it is unknown.
        last_accuracy: The accuracy in percent, which gives the number of wrong answers.
        settings: The rates of use, and the prices.
    """
    energy = None if task_kwh is None else _yearly_energy(runs, task_kwh, settings)
    wrong_answers = None
    if settings.price_per_error is not None and settings.predictions_per_day:
        wrong_answers = settings.predictions_per_day * _DAYS_PER_YEAR * (1 - last_accuracy / 100)
    return YearlyBill(settings, energy, wrong_answers)


def _yearly_energy(
    runs: Sequence[Results], task_kwh: Sequence[float], settings: CostSettings
) -> YearlyEnergy:
    tasks_per_year = _DAYS_PER_YEAR / settings.days_per_task
    has_updates = len(task_kwh) > 1
    recurring_kwh = task_kwh[1:] if has_updates else task_kwh  # task 0 is paid only once

    overheads_kwh = [kwh for run in runs if (kwh := _overhead_kwh_per_task(run)) is not None]
    overhead_kwh = tasks_per_year * fmean(overheads_kwh) if overheads_kwh else None

    predictions_per_day = settings.predictions_per_day or _EXAMPLE_PREDICTIONS_PER_DAY
    measurements = _prediction_energies(runs)
    predictions_kwh = None
    if any(not energy.is_too_small for energy in measurements):
        kwh_per_prediction = fmean(energy.kwh for energy in measurements)
        predictions_kwh = kwh_per_prediction * predictions_per_day * _DAYS_PER_YEAR

    origins = [task.energy for run in runs for task in run.tasks if task.energy]
    return YearlyEnergy(
        meaning=energy_meaning(runs),
        has_updates=has_updates,
        training_kwh=tasks_per_year * fmean(recurring_kwh),
        training_is_too_small=all(ENERGY.is_too_small(run) for run in runs),
        overhead_kwh=overhead_kwh,
        predictions_per_day=predictions_per_day,
        predictions_kwh=predictions_kwh,
        predictions_were_metered=bool(measurements),
        idle_w=fmean(origin.baseline_w or 0 for origin in origins),
        idle_hours_per_day=24 if settings.hours_per_day is None else settings.hours_per_day,
    )


def _overhead_kwh_per_task(run: Results) -> float | None:
    """Return the energy of a run's jobs outside their metered windows, or None if unknown."""
    jobs = net_energy.of_jobs(run)
    training = net_energy.of_tasks(run.tasks)
    if jobs is None or training is None:
        return None
    use_kwh = sum(max(0, window.net_j or 0) for window in run.use_windows) / JOULES_PER_KWH
    lost_kwh = run.summary.get(metric.SUMMARY_ENERGY_LOST_KWH, 0)
    return max(0, jobs.kwh - training.kwh - use_kwh - lost_kwh) / len(run.tasks)


def _prediction_energies(runs: Sequence[Results]) -> list[NetEnergy]:
    """Return the runs' measurements of one prediction's energy.

    Those at a station's rate are the more realistic, and are used if any is measurable. Otherwise
    those of back-to-back predictions are.
    """
    at_station_rate = []
    back_to_back = []
    for run in runs:
        station = net_energy.of_last_model(run, run.station)
        if station and not station.is_too_small:
            at_station_rate.append(station)
        if inference := net_energy.of_last_model(run, run.inference):
            back_to_back.append(inference)
    return at_station_rate or back_to_back
