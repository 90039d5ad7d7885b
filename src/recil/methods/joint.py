"""Cumulative joint training, the upper bound: each task starts afresh, on all data so far."""

from recil.learning import Method, MethodSettings, Phase, Plan, Task
from recil.learning.schedule import STANDARD_FIRST_TASK, Schedule


class Joint(Method):
    class Settings(MethodSettings):
        first: Schedule = STANDARD_FIRST_TASK

    settings: Settings
    keeps_exemplars = False
    always_joint = True

    def plan(self, task: Task) -> Plan:
        return [Phase("training", self.settings.first, self.cross_entropy)]
