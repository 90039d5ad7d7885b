"""Works out what a setting costs in a year: its learning, the jobs around that, and its use."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from recil import metric
from recil.energy.window import JOULES_PER_KWH
from recil.runs import net_energy
from recil.runs.results import Results
from recil.support.units import mass, money, significant
from recil.workflows.compare.costs import ENERGY, energy_meaning
from recil.workflows.compare.settings import CostSettings

DAYS_A_YEAR = 365
_ASSUMED_PRICE_PER_KWH = 0.25
_EXAMPLE_PREDICTIONS_PER_DAY = 10_000


class YearlyCost(NamedTuple):
    kwh: float | None  # None if it is unknown
    figure: str
    details: list[str]


def yearly_cost(
    runs: Sequence[Results], task_kwh: Sequence[float] | None, settings: CostSettings
) -> YearlyCost:
    """Return the net energy and the price of a year with a task every `days_per_task` days.

    `task_kwh` is each task's training energy. Task 0 is paid once, so the later ones set the rate.
    """
    if task_kwh is None:
        return YearlyCost(None, "Unknown", ["The runs have no energy total. Give them a --meter."])
    tasks_a_year = DAYS_A_YEAR / settings.days_per_task
    learning_kwh = tasks_a_year * fmean(task_kwh[1:] or task_kwh)
    is_noise = all(map(ENERGY.is_too_small, runs))
    what = "an update" if len(task_kwh) > 1 else "learning everything anew"
    details = [
        f"Training, with {what} every {settings.days_per_task:g} days: "
        + (f"{net_energy.TOO_SMALL}." if is_noise else f"{_kwh(learning_kwh)}.")
    ]
    total_kwh = learning_kwh
    if overheads := [kwh for kwh in map(_overhead_kwh_a_task, runs) if kwh is not None]:
        total_kwh += (overhead_kwh := tasks_a_year * fmean(overheads))
        details.append(f"Start-up, evaluation and export: {_kwh(overhead_kwh)}.")
    use_kwh, use = _use(runs, settings)
    total_kwh += use_kwh
    details += [use, f"Net energy, {energy_meaning(runs)}."]
    if is_noise and total_kwh == learning_kwh:
        return YearlyCost(None, net_energy.TOO_SMALL.capitalize(), details)

    if (price := settings.price_per_kwh) is None:
        price = _ASSUMED_PRICE_PER_KWH
        details.append(
            f"The price is assumed: {price} {settings.currency} a kWh (--price-per-kwh)."
        )
    if settings.co2_g_per_kwh is not None:
        details.append(f"That is {mass(total_kwh * settings.co2_g_per_kwh)} of CO₂.")
    return YearlyCost(
        total_kwh, f"{_kwh(total_kwh)}, {money(total_kwh * price, settings.currency)}", details
    )


def _overhead_kwh_a_task(run: Results) -> float | None:
    """Return the energy of a run's jobs outside their windows, per task, or None if unknown."""
    jobs, windows = net_energy.of_jobs(run), net_energy.of_tasks(run.tasks)
    if not (jobs and windows):
        return None
    use_kwh = sum(max(0, window.net_j or 0) for window in run.use_windows) / JOULES_PER_KWH
    lost_kwh = run.summary.get(metric.SUMMARY_ENERGY_LOST_KWH, 0)
    return max(0, jobs.kwh - windows.kwh - use_kwh - lost_kwh) / len(run.tasks)


def _use(runs: Sequence[Results], settings: CostSettings) -> tuple[float, str]:
    """Return a year's energy of the predictions that were asked for, and a sentence about it."""
    metered = [run.inference for run in runs if metric.SUMMARY_INFERENCE_J in run.summary]
    stations = [run.station for run in runs if metric.SUMMARY_STATION_J in run.summary]
    at_rate = [one for one in map(net_energy.of_a_prediction, stations) if one]
    each = [one for one in at_rate if not one.is_too_small]
    each = each or [one for one in map(net_energy.of_a_prediction, metered) if one]
    if not each:
        return 0, "Predictions are left out, since they were not metered."
    if all(one.is_too_small for one in each):
        return 0, f"Predictions are left out, since they were {net_energy.TOO_SMALL}."
    per_day = settings.predictions_per_day or _EXAMPLE_PREDICTIONS_PER_DAY
    kwh = fmean(one.kwh for one in each) * per_day * DAYS_A_YEAR
    if settings.predictions_per_day:
        return kwh, f"{per_day:,.10g} predictions a day: {_kwh(kwh)}."
    example = f"{per_day:,} a day would add {_kwh(kwh)}"
    return 0, f"Predictions are left out: {example} (--predictions-per-day)."


def _kwh(value: float) -> str:
    return f"{significant(value)} kWh"
