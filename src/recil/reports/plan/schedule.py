"""Works out what to expect of one setting under a retraining schedule."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from recil.config.schedules import JointUpdates
from recil.reports.compare.commands import command_for
from recil.reports.compare.groups import RunGroup
from recil.reports.compare.networks import do_same_work, have_same_network
from recil.reports.plan.forecast import SegmentArray
from recil.reports.plan.segments import Segments
from recil.runs.accuracy import Accuracy


@dataclass(frozen=True, eq=False)
class Retraining:
    """One setting under one retraining schedule, with its expected accuracy and cost.

    Accuracies are in percent. Costs are in kWh, seconds or FLOPs, as the plan's `cost` says.

    Attributes:
        segments: The setting's accuracy and cost for every task after every start.
        rule: When to retrain. As text, it is the value for --joint-update.
    """

    segments: Segments
    rule: JointUpdates

    @property
    def group(self) -> RunGroup:
        """The stored runs of the setting."""
        return self.segments.group

    @property
    def label(self) -> str:
        """The setting's method, and what tells it from the plan's other settings."""
        return self.group.label

    @property
    def command(self) -> str:
        """The `recil run` command that follows this schedule."""
        return command_for(self.group, joint_update=str(self.rule))

    @cached_property
    def starts(self) -> list[int]:
        """For each task, the latest jointly trained task, which may be the task itself."""
        start = 0
        starts = [start]
        for task in range(1, self.segments.task_count):
            previous_accuracy = float(self.segments.validation_accuracy[start, task - 1])
            if self.rule.is_due(task, previous_accuracy):
                start = task
            starts.append(start)
        return starts

    @property
    def updates(self) -> tuple[int, ...]:
        """The tasks after task 0 at which the model is retrained on all data."""
        return tuple(sorted(set(self.starts) - {0}))

    def by_task(self, values: SegmentArray) -> NDArray[np.float64]:
        """Return each task's value under this schedule, from an array indexed by [start, task]."""
        return values[self.starts, range(len(self.starts))]

    @property
    def is_measured(self) -> list[bool]:
        """For each task, whether a run has measured it. If not, it is forecast or unknown."""
        is_measured = self.segments.is_measured
        return [bool(is_measured[start, task]) for task, start in enumerate(self.starts)]

    @property
    def has_forecasts(self) -> bool:
        """Whether any task was not measured."""
        return not all(self.is_measured)

    @property
    def is_known(self) -> bool:
        """Whether every task has a measured or a forecast accuracy."""
        return not np.isnan(self.accuracies).any()

    @property
    def accuracies(self) -> list[float]:
        """The accuracy after each task."""
        return self.by_task(self.segments.accuracy).tolist()

    @property
    def worst_task(self) -> int:
        return int(np.argmin(self.accuracies))

    @property
    def lowest_evidence(self) -> Accuracy | None:
        """The worst task's accuracy with its interval, or None if that is a forecast."""
        task = self.worst_task
        return self.segments.evidence.get((self.starts[task], task))

    @property
    def average_accuracy(self) -> float:
        return float(np.mean(self.accuracies))

    @property
    def average_accuracy_sd(self) -> float:
        """The forecasts' standard deviation. They share one fit, so errors add up, not cancel."""
        return float(self.by_task(self.segments.accuracy_sd).mean())

    def assured_accuracy(self, margin: float) -> float:
        """Return the worst task's accuracy, with each forecast lowered by `margin` deviations."""
        return float(self.by_task(self.segments.assured_accuracy(margin)).min())

    @property
    def cost(self) -> float:
        """The total cost of all tasks."""
        return float(self.by_task(self.segments.cost).sum())

    @property
    def cost_sd(self) -> float:
        """The forecasts' standard deviation. They share one fit, so errors add up, not cancel."""
        return float(self.by_task(self.segments.cost_sd).sum())

    @property
    def cost_noise(self) -> float:
        """How far the cost can be off by the noise of measuring."""
        return self.cost * self.segments.noise_share

    def assured_cost(self, margin: float) -> float:
        """Return the total cost, raised by `margin` standard deviations."""
        return self.cost + margin * self.cost_sd

    def costs_more(self, other: "Retraining") -> bool:
        """Return whether it costs more than `other`, beyond the noise of measuring."""
        is_noisy = self.segments.training_noise_share != 0  # FLOPs are not
        if is_noisy and self._does_same_work_as(other):
            return False

        if have_same_network(self.group.runs[0], other.group.runs[0]):
            # Their predictions cost the same, and have the same noise.
            noise = math.hypot(self._training_noise, other._training_noise)
        else:
            noise = math.hypot(self.cost_noise, other.cost_noise)
        return self.cost - other.cost > noise

    @property
    def _training_noise(self) -> float:
        return self.cost * self.segments.training_noise_share

    def _does_same_work_as(self, other: "Retraining") -> bool:
        if self.starts != other.starts:
            return False
        run_pairs = product(self.group.runs, other.group.runs)
        return any(do_same_work(run, other_run) for run, other_run in run_pairs)
