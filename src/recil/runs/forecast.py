"""The result of a dry run, and the stopwatch that times its steps."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from recil.energy.clock import now_s
from recil.energy.origin import noise_w
from recil.host import Gpu
from recil.units import JOULES_PER_KWH


@dataclass(frozen=True)
class TaskForecast:
    """One task's expected cost.

    Attributes:
        task: The task's number, from 0.
        is_joint: Whether it learns all photos so far.
        classes: The number of classes that the model knows after it.
        train_s: Its training time, in seconds.
        overhead_s: The time to score, export and save its model, in seconds.
        memory_bytes: Its peak memory.
        disk_bytes: The run folder's peak size.
    """

    task: int
    is_joint: bool
    classes: int
    train_s: float
    overhead_s: float
    memory_bytes: float
    disk_bytes: float


@dataclass(frozen=True)
class Forecast:
    """The result of a dry run.

    Attributes:
        tasks: Each task's expected cost.
        memory_kind: The name of the memory that the tasks' `memory_bytes` refer to.
        baseline_s: The time to measure the idle baseline, in seconds.
        energy_source: The kind of meter that has measured the power, if any has.
        load_w: The power during training, in watts.
        idle_w: The power of the idle machine, in watts.
        caveats: Warnings about the run, or about this forecast.
        inference_s: The time to meter the model's predictions, in seconds.
    """

    tasks: list[TaskForecast]
    memory_kind: str
    baseline_s: float = 0
    energy_source: str | None = None
    load_w: float | None = None
    idle_w: float | None = None
    caveats: list[str] = field(default_factory=list)
    inference_s: float = 0

    @property
    def train_s(self) -> float:
        """The expected training time of all tasks, in seconds."""
        return sum(task.train_s for task in self.tasks)

    @property
    def total_s(self) -> float:
        """The expected time of the whole run, in seconds, with the baseline and all overhead."""
        overhead_s = self.inference_s + sum(task.overhead_s for task in self.tasks)
        return self.baseline_s + self.train_s + overhead_s

    @property
    def disk_bytes(self) -> float:
        """The run folder's expected peak size."""
        return max(task.disk_bytes for task in self.tasks)

    @property
    def is_too_small_to_measure(self) -> bool:
        """Whether the power under load was within the noise of the idle power."""
        if self.load_w is None or self.idle_w is None:
            return False
        return self.load_w - self.idle_w <= noise_w(self.idle_w, 0)

    def net_kwh(self, train_s: float) -> float | None:
        """Return the energy above idle of `train_s` seconds of training, or None if unknown."""
        if self.load_w is None or self.idle_w is None:
            return None
        return max(0, self.load_w - self.idle_w) * train_s / JOULES_PER_KWH


class Stopwatch:
    """Times small pieces of work, each for about `seconds_each` seconds.

    Work whose first call takes over `once_above_s` is not called again, which is only a rough time.
    """

    def __init__(
        self, gpu: Gpu | None, seconds_each: float, once_above_s: float = math.inf
    ) -> None:
        self._once_above_s = math.inf if gpu else once_above_s  # a GPU's first call is far slower
        self._finish_queued_work = gpu.finish_queued_work if gpu else lambda: None
        # Calls are queued together, so that a GPU is timed as in a run: without waiting for each.
        self._calls_at_once = 8 if gpu else 1
        self._seconds_each = seconds_each
        # The start and end of each stretch of main work, over which its power is averaged.
        self.spans: list[tuple[float, float]] = []

    def once(self, work: Callable[[], object]) -> float:
        """Call `work`, and return the seconds that it took."""
        self._finish_queued_work()
        start_s = now_s()
        work()
        self._finish_queued_work()
        return now_s() - start_s

    def repeatedly(self, work: Callable[[], object], share: float = 1, warm_up: int = 1) -> float:
        """Call `work` repeatedly, and return the mean seconds per call.

        Minor work is timed for only a `share` of the usual time. The first `warm_up` calls
        initialise the kernels and are not timed.
        """

        def call_several_times() -> list[object]:
            return [work() for _ in range(self._calls_at_once)]

        for _ in range(warm_up):
            if (duration_s := self.once(work)) > self._once_above_s:
                return duration_s

        start_s = now_s()
        durations_s: list[float] = []
        while not durations_s or now_s() - start_s < share * self._seconds_each:
            durations_s.append(self.once(call_several_times) / self._calls_at_once)
        if share == 1:
            self.spans.append((start_s, now_s()))
        return statistics.fmean(durations_s)
