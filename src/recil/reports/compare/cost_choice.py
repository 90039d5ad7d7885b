"""Chooses the cost by which `compare`, `sweep`, `study` and `plan` all rank their runs."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from recil.config.comparison import CostSettings
from recil.energy.metering import NO_POWER_RISE_FLAG
from recil.errors import InputError, list_some
from recil.reports.compare.costs import ENERGY, FLOPS, NOISE_SHARE, TIME, Cost
from recil.reports.compare.gaps import cost_gap
from recil.reports.compare.groups import RunGroup
from recil.runs import net_energy
from recil.runs.results import Results

# Two well metered totals show a gap of this share. Energy that hides such a gap is too noisy.
VISIBLE_GAP_SHARE = 2 * NOISE_SHARE

_COST_BY_OPTION = {"auto": ENERGY, "energy": ENERGY, "time": TIME, "flops": FLOPS}


class CostChoice(NamedTuple):
    """The cost to rank by. If energy was wanted, `energy_problem` may say why it is unfit."""

    cost: Cost
    energy_problem: str | None


def choose_cost(
    runs: Sequence[Results], contenders: Sequence[RunGroup], settings: CostSettings
) -> CostChoice:
    """Return the cost that `settings` ask for. `auto` is energy if comparable, and else FLOPs.

    It is time if a tracked run has not logged its FLOPs.

    Args:
        runs: All the finished runs.
        contenders: The groups that are accurate enough, so that their cost decides the choice.
        settings: The cost that is asked for, and the predictions that count with it.

    Raises:
        InputError: A run has no total of that cost.
    """
    cost = _COST_BY_OPTION[settings.cost].with_use(settings)
    energy_problem = None
    if cost.name == "energy":
        energy_problem = (
            _missing_totals(runs, ENERGY)
            or _mixed_sources(runs)
            or _no_rise(runs, cost)
            or _too_noisy(contenders, cost, FLOPS.with_use(settings))
        )
    if energy_problem and settings.cost == "auto":
        cost = FLOPS.with_use(settings)
        if any(run.is_tracked and cost.total(run) is None for run in runs):
            cost = TIME

    if missing := _missing_totals(runs, cost):
        raise InputError(
            f"Cannot rank by {cost.title}: {missing}.",
            "Leave those runs out, or give --cost flops or --cost time. "
            "A prediction's energy is known only if a run had a meter and --inference-seconds > 0.",
        )
    return CostChoice(cost, energy_problem)


def _missing_totals(runs: Sequence[Results], cost: Cost) -> str | None:
    names = [run.name for run in runs if cost.total(run) is None]
    if len(names) == len(runs):
        return "no run has recorded it"
    if names:
        return f"there is no total for {list_some(names, 3)}"
    return None


def _mixed_sources(runs: Sequence[Results]) -> str | None:
    sources = sorted({str(run.energy_source) for run in runs})
    if len(sources) > 1:
        return f"it comes from unlike sources ({', '.join(sources)})"
    return None


def _no_rise(runs: Sequence[Results], cost: Cost) -> str | None:
    """Name any runs whose net energy is noise around 0, as after a baseline on a busy machine."""
    names = [run.name for run in runs if _is_only_noise(run, cost)]
    if names:
        return f"it is {net_energy.TOO_SMALL} in {list_some(names, 3)}, where power hardly rose"
    return None


def _is_only_noise(run: Results, cost: Cost) -> bool:
    prediction = net_energy.of_a_prediction(run.inference) if cost.predictions_per_task else None
    if prediction:
        return prediction.is_too_small
    return all(NO_POWER_RISE_FLAG in task.flags for task in run.tasks) or ENERGY.is_too_small(run)


def _too_noisy(contenders: Sequence[RunGroup], energy: Cost, flops: Cost) -> str | None:
    """Name two contenders whose FLOPs differ clearly, if noise hides which uses less energy."""
    if not contenders or any(math.isnan(_mean_total(group, energy)) for group in contenders):
        return None
    cheapest = min(contenders, key=lambda group: _mean_total(group, energy))
    for group in contenders:
        gap = cost_gap(group, cheapest, energy)
        is_noisy = gap.margin > VISIBLE_GAP_SHARE * _mean_total(group, energy)
        totals = (_mean_total(group, flops), _mean_total(cheapest, flops))
        differ_in_flops = abs(totals[0] - totals[1]) > VISIBLE_GAP_SHARE * max(totals)
        if is_noisy and differ_in_flops and not gap.is_clear:
            return f"it is too noisy to tell {cheapest.name} from {group.name}"
    return None


def _mean_total(group: RunGroup, cost: Cost) -> float:
    totals = group.values_by_seed(cost.total)
    return fmean(totals) if totals else math.nan
