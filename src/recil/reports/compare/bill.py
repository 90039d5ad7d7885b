"""Works out what a setting costs a plant in a year: its energy, the idle PC and wrong answers."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from recil import metric
from recil.config.comparison import CostSettings
from recil.energy.window import JOULES_PER_KWH
from recil.reports.compare.comparison import Comparison
from recil.reports.compare.costs import ENERGY, energy_meaning
from recil.reports.compare.groups import RunGroup
from recil.reports.tables import Table
from recil.runs import net_energy
from recil.runs.results import Results
from recil.units import mass, money, significant

_DAYS_A_YEAR = 365
_ASSUMED_PRICE_PER_KWH = 0.25
_EXAMPLE_PREDICTIONS_PER_DAY = 10_000


class YearlyCost(NamedTuple):
    kwh: float | None  # None if it is unknown
    figure: str
    details: list[str]
    prices: dict[str, float]  # of the items that are known, by their heading

    def __str__(self) -> str:
        return f"Cost a year: {self.figure}. {' '.join(self.details)}"


def yearly_cost_of(group: RunGroup, settings: CostSettings) -> YearlyCost:
    task_kwh = (
        [one.mean for one in group.series(ENERGY.key)] if group.spread(ENERGY.total) else None
    )
    return yearly_cost(group.runs, task_kwh, group.series(group.accuracy_key)[-1].mean, settings)


def bills_table(comparison: Comparison) -> Table | None:
    """Return each setting's bill, if the user has given a price for more than its energy."""
    settings = comparison.settings
    if settings.hours_per_day is None and settings.price_per_error is None:
        return None
    bills = {group.label: yearly_cost_of(group, settings).prices for group in comparison.groups}
    items = [*dict.fromkeys(item for prices in bills.values() for item in prices)]
    rows = [
        [
            label,
            *(money(prices[item], settings.currency) if item in prices else "–" for item in items),
            money(sum(prices.values()), settings.currency),
        ]
        for label, prices in bills.items()
    ]
    return Table(["Setting", *items, "Together"], rows)


def yearly_cost(
    runs: Sequence[Results],
    task_kwh: Sequence[float] | None,
    last_accuracy: float,
    settings: CostSettings,
) -> YearlyCost:
    """Return the bill of a year with a task every `days_per_task` days.

    `task_kwh` is each task's training energy. Task 0 is paid once, so the later ones set the rate.
    """
    kwh, details = _energy(runs, task_kwh, settings)
    if (price := settings.price_per_kwh) is None:
        price = _ASSUMED_PRICE_PER_KWH
        assumed = f"The price is assumed: {price} {settings.currency} a kWh (--price-per-kwh)."
        details += [assumed] if kwh else []
    prices, total_kwh = {item: one * price for item, one in kwh.items()}, sum(kwh.values())
    if kwh and settings.co2_g_per_kwh is not None:
        details.append(f"That is {mass(total_kwh * settings.co2_g_per_kwh)} of CO₂.")
    if settings.price_per_error is not None and settings.predictions_per_day:
        wrong = settings.predictions_per_day * _DAYS_A_YEAR * (1 - last_accuracy / 100)
        prices["Wrong answers"] = lost = wrong * settings.price_per_error
        details.append(
            f"{wrong:,.0f} wrong answers, at the last accuracy: {money(lost, settings.currency)}."
        )
    figures = [_kwh(total_kwh)] if kwh else []
    figures += [money(sum(prices.values()), settings.currency)] if prices else []
    unknown = "Unknown" if task_kwh is None else net_energy.TOO_SMALL.capitalize()
    return YearlyCost(total_kwh if kwh else None, ", ".join(figures) or unknown, details, prices)


def _energy(
    runs: Sequence[Results], task_kwh: Sequence[float] | None, settings: CostSettings
) -> tuple[dict[str, float], list[str]]:
    """Return a year's kWh by their heading, and sentences about them."""
    if task_kwh is None:
        return {}, ["The runs have no energy total. Give them a --meter."]
    tasks_a_year = _DAYS_A_YEAR / settings.days_per_task
    net_kwh = learning_kwh = tasks_a_year * fmean(task_kwh[1:] or task_kwh)
    is_noise = all(map(ENERGY.is_too_small, runs))
    what = "an update" if len(task_kwh) > 1 else "learning everything anew"
    details = [
        f"Training, with {what} every {settings.days_per_task:g} days: "
        + (f"{net_energy.TOO_SMALL}." if is_noise else f"{_kwh(learning_kwh)}.")
    ]
    if overheads := [kwh for kwh in map(_overhead_kwh_a_task, runs) if kwh is not None]:
        net_kwh += (overhead_kwh := tasks_a_year * fmean(overheads))
        details.append(f"Start-up, evaluation and export: {_kwh(overhead_kwh)}.")
    use_kwh, use = _use(runs, settings)
    net_kwh += use_kwh
    details += [use, f"Net energy, {energy_meaning(runs)}."]
    kwh = {} if is_noise and net_kwh == learning_kwh else {"Net energy": net_kwh}

    idle_w = fmean(task.energy.baseline_w for run in runs for task in run.tasks if task.energy)
    hours = 24 if settings.hours_per_day is None else settings.hours_per_day
    idle_kwh = idle_w * hours * _DAYS_A_YEAR / 1000
    idling = f"{idle_w:.0f} W for {hours:g} hours a day"
    if settings.hours_per_day is None:
        would_add = f"{idling} would add {_kwh(idle_kwh)} (--hours-per-day)"
        return kwh, [*details, f"The idle workstation is left out: {would_add}."]
    details.append(f"The idle workstation, at {idling}: {_kwh(idle_kwh)}.")
    return kwh | {"Idle workstation": idle_kwh}, details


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
    kwh = fmean(one.kwh for one in each) * per_day * _DAYS_A_YEAR
    if settings.predictions_per_day:
        return kwh, f"{per_day:,.10g} predictions a day: {_kwh(kwh)}."
    example = f"{per_day:,} a day would add {_kwh(kwh)}"
    return 0, f"Predictions are left out: {example} (--predictions-per-day)."


def _kwh(value: float) -> str:
    return f"{significant(value)} kWh"
