"""Chooses the cost that ranks runs (energy, time or FLOPs), and lists that ranking's caveats."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from recil import metric, units
from recil.config.comparison import CostSettings
from recil.energy.sources import meaning_of
from recil.energy.window import JOULES_PER_KWH, NO_RISE, doubts_metering
from recil.errors import InputError, name_some
from recil.runs import net_energy
from recil.runs.results import Results, TaskRecord

_POWER_SETTINGS = {
    "CPU governors": ("cpu_governor", "{}"),
    "GPU power limits": ("gpu_power_limit_w", "{:g} W"),
}
# How far a window's energy or time can differ when it is repeated, without and with a flag.
NOISE_SHARE, FLAGGED_NOISE_SHARE = 0.05, 0.25


@dataclass(frozen=True)
class Cost:
    """A measure of cost: net energy, training time or FLOPs, with or without predictions."""

    name: str  # the value of --cost
    title: str
    key: str  # the per-task metric that holds the cost of training
    spell: Callable[[float], str]  # formats a value with its unit
    units: Mapping[str, float]
    predictions_per_task: float = 0

    @property
    def without_use(self) -> "Cost":
        return replace(self, predictions_per_task=0)

    def of_task(self, run: Results, task: TaskRecord) -> float | None:
        """Return the cost of learning a task and of using its model until the next task."""
        training = task.metrics.get(self.key)
        if training is None or not self.predictions_per_task:
            return training
        each = self._of_a_prediction(run, task)
        return None if each is None else training + each * self.predictions_per_task

    def total(self, run: Results, tasks: int | None = None) -> float | None:
        """Return the cost of a run's first `tasks` tasks (by default all), or None if unknown."""
        costs = [self.of_task(run, task) for task in run.tasks[:tasks]]
        known = [cost for cost in costs if cost is not None]
        has_one_source = self.name != "energy" or run.energy_source
        return sum(known) if has_one_source and len(known) == len(costs) else None

    def noise(self, run: Results) -> float:
        """Return how far a run's total can be off by the noise of measuring. FLOPs have none."""
        return sum(self.noise_of_task(run, task) for task in run.tasks)

    def noise_of_task(self, run: Results, task: TaskRecord) -> float:
        if self.name == "flops" or (total := self.of_task(run, task)) is None:
            return 0
        training = task.metrics[self.key]
        noise = training * _noise_share(task.flags)
        if self.name == "energy" and (net := net_energy.of_tasks([task])):
            noise = max(noise, net.noise_kwh)
        if run.inference and (use := net_energy.of_a_prediction(run.inference)) and use.kwh:
            share = max(_noise_share(run.inference.flags), use.noise_kwh / use.kwh)
            noise += (total - training) * share
        return noise

    def is_too_small(self, run: Results) -> bool:
        """Return whether a run's total is an energy that the idle baseline's noise could give."""
        return self.name == "energy" and (self.total(run) or 0) <= self.noise(run)

    def _of_a_prediction(self, run: Results, task: TaskRecord) -> float | None:
        """Return the cost of one prediction by a task's model.

        Only the final model is metered, so an earlier model's energy is scaled from it by FLOPs.
        """
        flops = task.metrics.get(metric.FLOPS_INFERENCE)
        if self.name == "flops" or flops is None:
            return flops
        final_j = run.summary.get(metric.SUMMARY_INFERENCE_J)
        final_flops = run.tasks[-1].metrics.get(metric.FLOPS_INFERENCE)
        if final_j is None or not final_flops:
            return None
        return final_j / JOULES_PER_KWH * flops / final_flops


def _noise_share(flags: Sequence[str]) -> float:
    return FLAGGED_NOISE_SHARE if any(map(doubts_metering, flags)) else NOISE_SHARE


ENERGY = Cost("energy", "net energy", metric.ENERGY_NET_KWH, units.energy, units.ENERGY_UNITS)
TIME = Cost("time", "training time", metric.TIME_TRAIN_S, units.duration, units.TIME_UNITS)
FLOPS = Cost("flops", "FLOPs", metric.FLOPS_TRAIN, units.flops, units.FLOP_UNITS)


def with_use(cost: Cost, settings: CostSettings) -> Cost:
    """Return `cost` with the predictions that `settings` ask for. Time never includes them."""
    if cost is TIME or not settings.predictions_per_task:
        return cost
    title = f"{cost.title} of training and use"
    return replace(cost, title=title, predictions_per_task=settings.predictions_per_task)


def period(cost: Cost, settings: CostSettings, task_count: int) -> str:
    """Return what a total cost covers, such as "3 tasks and 21 days of 500 predictions"."""
    tasks = units.counted(task_count, "task")
    if not cost.predictions_per_task:
        return tasks
    days = task_count * settings.days_per_task
    return f"{tasks} and {days:,.10g} days of {settings.predictions_per_day:,.10g} predictions"


def choose_cost(runs: Sequence[Results], settings: CostSettings) -> tuple[Cost, list[str]]:
    """Return the cost to rank by, and the caveats of that ranking."""
    asked = {"time": TIME, "flops": FLOPS}.get(settings.cost, ENERGY)
    cost, caveats = with_use(asked, settings), []
    if asked is ENERGY:
        fault = _lacking(runs, ENERGY) or _mixed_sources(runs) or _no_rise(runs, cost)
        if fault and settings.cost == "auto":
            cost = with_use(FLOPS, settings)
            caveats.append(f"The runs are ranked by FLOPs instead of energy: {fault}.")
        elif fault and not _lacking(runs, ENERGY):
            caveats.append(f"Energy is ranked as asked, but is not comparable: {fault}.")
    if fault := _lacking(runs, cost):
        raise InputError(
            f"Cannot rank by {cost.title}: {fault}.",
            "Leave those runs out, or give --cost flops or --cost time. "
            "A prediction's energy is known only if a run had a meter and --inference-seconds > 0.",
        )
    if settings.predictions_per_day and not cost.predictions_per_task:
        caveats.append("The ranking by training time ignores --predictions-per-day.")
    return cost, caveats + _unequal_conditions(runs, cost)


def energy_meaning(runs: Sequence[Results]) -> str:
    """Return how the runs' energy was obtained, as words that can follow "Energy is"."""
    sources = sorted({run.energy_source for run in runs if run.energy_source})
    if len(sources) > 1:
        return f"from unlike sources ({', '.join(sources)})"
    return meaning_of(sources[0]) if sources else "not recorded"


def bill(kwh: float, settings: CostSettings) -> list[str]:
    """Return the price and the CO₂ of `kwh` as text, each only if its rate is given."""
    items = []
    if settings.price_per_kwh is not None:
        items.append(units.money(kwh * settings.price_per_kwh, settings.currency))
    if settings.co2_g_per_kwh is not None:
        items.append(f"{units.mass(kwh * settings.co2_g_per_kwh)} of CO₂")
    return items


def machines(run: Results) -> set[str]:
    """Return the machines that a run trained on. A resumed run may have used several."""
    hosts = {task.energy.host for task in run.tasks if task.energy} or {run.environment["host"]}
    device = run.environment.get("device", "cpu")
    hardware = f"{run.environment.get('threads')} threads" if device == "cpu" else device
    return {f"{host} ({hardware})" for host in hosts}


def _lacking(runs: Sequence[Results], cost: Cost) -> str | None:
    names = [run.name for run in runs if cost.total(run) is None]
    if len(names) == len(runs):
        return "no run has recorded it"
    return f"there is no total for {name_some(names, 3)}" if names else None


def _mixed_sources(runs: Sequence[Results]) -> str | None:
    sources = sorted({str(run.energy_source) for run in runs})
    return f"it comes from unlike sources ({', '.join(sources)})" if len(sources) > 1 else None


def _no_rise(runs: Sequence[Results], cost: Cost) -> str | None:
    """Name any runs whose net energy is noise around 0, as after a baseline on a busy machine."""

    def is_noise(run: Results) -> bool:
        if cost.predictions_per_task and (use := net_energy.of_a_prediction(run.inference)):
            return use.is_too_small
        return all(NO_RISE in task.flags for task in run.tasks) or ENERGY.is_too_small(run)

    names = name_some([run.name for run in runs if is_noise(run)], 3)
    return f"it is {net_energy.TOO_SMALL} in {names}, where power hardly rose" if names else None


def _unequal_conditions(runs: Sequence[Results], cost: Cost) -> list[str]:
    engines = {run.settings["engine"] for run in runs if run.kind == "experiment"}
    conditions: dict[str, set[str]] = {"engines": engines}
    if cost.name != "flops":
        conditions["machines"] = set().union(*map(machines, runs))
        for kind, (key, form) in _POWER_SETTINGS.items():
            recorded = (run.environment[key] for run in runs if key in run.environment)
            conditions[kind] = set(map(form.format, recorded))
    if cost.name == "energy":
        origins = [task.energy for run in runs for task in run.tasks if task.energy]
        if len(conditions["machines"]) == len({origin.source for origin in origins}) == 1:
            conditions["meters"] = {origin.meter for origin in origins}
    return [
        f"The runs had different {kind} ({name_some(sorted(values))}), "
        f"so a difference in {cost.title} may be due to the {kind}."
        for kind, values in conditions.items()
        if len(values) > 1
    ]
