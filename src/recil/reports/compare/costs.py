"""The costs that can rank runs (net energy, time and FLOPs), and their noise.

A cost covers training, and optionally *use*: the predictions that are made between two tasks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from recil import metric, units
from recil.config.comparison import CostSettings
from recil.energy.metering import is_metering_flag
from recil.energy.sources import describe_source
from recil.runs import net_energy
from recil.runs.results import Results, TaskRecord

# The share by which a window's energy or time can differ when it is repeated.
NOISE_SHARE = 0.05
FLAGGED_NOISE_SHARE = 0.25


@dataclass(frozen=True)
class Cost:
    """A measure of cost: net energy in kWh, training time in seconds, or FLOPs."""

    name: str  # the value of --cost
    title: str
    key: str  # the per-task metric that holds the cost of training
    format_value: Callable[[float], str]  # formats a value with its unit
    units: Mapping[str, float]  # the size of each unit in which it can be shown
    predictions_per_task: float = 0

    @property
    def without_use(self) -> "Cost":
        """The same measure, of training alone."""
        return replace(self, predictions_per_task=0)

    def with_use(self, settings: CostSettings) -> "Cost":
        """Return the measure with the predictions that `settings` ask for. Time never has them."""
        if self.name == "time" or not settings.predictions_per_task:
            return self
        return replace(
            self,
            title=f"{self.title} of training and use",
            predictions_per_task=settings.predictions_per_task,
        )

    def of_task(self, run: Results, task: TaskRecord) -> float | None:
        """Return the cost of learning a task and of using its model until the next task."""
        training = task_metric(task, self.key)
        if training is None or not self.predictions_per_task:
            return training
        per_prediction = self._of_a_prediction(run, task)
        if per_prediction is None:
            return None
        return training + per_prediction * self.predictions_per_task

    def total(self, run: Results, task_count: int | None = None) -> float | None:
        """Return the cost of the first `task_count` tasks (by default all), or None if unknown."""
        if self.name == "energy" and not run.energy_source:
            return None  # its tasks have no source, or several
        costs = []
        for task in run.tasks[:task_count]:
            cost = self.of_task(run, task)
            if cost is None:
                return None
            costs.append(cost)
        return sum(costs)

    def noise(self, run: Results) -> float:
        """Return how far a run's total can be off by the noise of measuring. FLOPs have none."""
        return sum(self.noise_of_task(run, task) for task in run.tasks)

    def noise_of_task(self, run: Results, task: TaskRecord) -> float:
        """Return how far `of_task` can be off by the noise of measuring."""
        total = self.of_task(run, task)
        if self.name == "flops" or total is None:
            return 0

        training = self.without_use.of_task(run, task) or 0
        training_noise = training * _noise_share(task.flags)
        if self.name == "energy" and (energy := net_energy.of_tasks([task])):
            training_noise = max(training_noise, energy.noise_kwh)
        return training_noise + (total - training) * _prediction_noise_share(run)

    def is_too_small(self, run: Results) -> bool:
        """Return whether a run's total is an energy that the idle baseline's noise could give."""
        total = self.total(run)
        return self.name == "energy" and total is not None and total <= self.noise(run)

    def _of_a_prediction(self, run: Results, task: TaskRecord) -> float | None:
        """Return the cost of one prediction by a task's model.

        Only the final model is metered, so an earlier model's energy is scaled from it by FLOPs.
        """
        flops = task.metrics.get(metric.FLOPS_INFERENCE)
        if self.name == "flops" or flops is None:
            return flops
        final = net_energy.of_last_model(run, run.inference)
        final_flops = run.tasks[-1].metrics.get(metric.FLOPS_INFERENCE)
        if final is None or not final_flops:
            return None
        return final.kwh * flops / final_flops


ENERGY = Cost("energy", "net energy", metric.ENERGY_NET_KWH, units.energy, units.ENERGY_UNITS)
TIME = Cost("time", "training time", metric.TIME_TRAIN_S, units.duration, units.TIME_UNITS)
FLOPS = Cost("flops", "FLOPs", metric.FLOPS_TRAIN, units.flops, units.FLOP_UNITS)


def task_metric(task: TaskRecord, key: str) -> float | None:
    """Return a task's metric. A net energy counts here even if it was too small to be recorded."""
    if key != metric.ENERGY_NET_KWH:
        return task.metrics.get(key)
    energy = net_energy.of_tasks([task])
    return energy.kwh if energy else None


def _noise_share(flags: Sequence[str]) -> float:
    is_doubtful = any(is_metering_flag(flag) for flag in flags)
    return FLAGGED_NOISE_SHARE if is_doubtful else NOISE_SHARE


def _prediction_noise_share(run: Results) -> float:
    """Return the share by which a prediction's energy can be off, or 0 if none was measured."""
    energy = net_energy.of_a_prediction(run.inference)
    if run.inference is None or energy is None or not energy.kwh:
        return 0
    return max(_noise_share(run.inference.flags), energy.noise_kwh / energy.kwh)


def energy_meaning(runs: Sequence[Results]) -> str:
    """Return how the runs' energy was obtained, as words that can follow "Energy is"."""
    sources = sorted({run.energy_source for run in runs if run.energy_source})
    if not sources:
        return "not recorded"
    if len(sources) > 1:
        return f"from unlike sources ({', '.join(sources)})"
    return describe_source(sources[0])


def machines(runs: Sequence[Results]) -> set[str]:
    """Return the machines that the runs trained on, each as "host (hardware)"."""
    # A tracked run's threads are unknown, which must not make it another machine.
    usual_threads = max(run.environment.get("threads", 0) for run in runs) if runs else 0
    found = set()
    for run in runs:
        # A resumed run may have used several hosts.
        metered_hosts = {task.energy.host for task in run.tasks if task.energy}
        device = run.environment.get("device", "cpu")
        threads = run.environment.get("threads", usual_threads)
        hardware = f"{threads} threads" if device == "cpu" and threads else device
        for host in metered_hosts or {run.environment["host"]}:
            found.add(f"{host} ({hardware})")
    return found
