"""Replay: train on the new images and the exemplars together, and nothing more."""

from recil.learning import Method, MethodSettings, Phase, Plan, Task
from recil.learning.schedule import STANDARD_FIRST_TASK, Schedule


class Replay(Method):
    class Settings(MethodSettings):  # PyCIL, models/replay.py
        first: Schedule = STANDARD_FIRST_TASK
        later: Schedule = Schedule(epochs=70, milestones=(30, 50), weight_decay=2e-4)

    settings: Settings

    def plan(self, task: Task) -> Plan:
        schedule = self.settings.first if task.is_joint else self.settings.later
        return [Phase("training", schedule, self.cross_entropy), self.herding(task)]
