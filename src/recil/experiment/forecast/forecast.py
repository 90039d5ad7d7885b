"""What a run is expected to need. Nothing here has been measured over the run itself."""

from dataclasses import dataclass, field

from recil.energy.window import JOULES_PER_KWH


@dataclass(frozen=True)
class TaskForecast:
    task: int
    is_joint: bool
    classes: int
    train_s: float
    overhead_s: float
    memory_bytes: float
    disk_bytes: float  # of the run folder, at its fullest


@dataclass(frozen=True)
class Forecast:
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
        return sum(task.train_s for task in self.tasks)

    @property
    def total_s(self) -> float:
        overhead_s = self.inference_s + sum(task.overhead_s for task in self.tasks)
        return self.baseline_s + self.train_s + overhead_s

    def net_kwh(self, train_s: float) -> float | None:
        if self.load_w is None or self.idle_w is None:
            return None
        return (self.load_w - self.idle_w) * train_s / JOULES_PER_KWH
