"""Cumulative joint training, the upper bound: each task starts afresh, on all data so far."""

from recil.learning.method import Method, MethodSettings
from recil.learning.plan import Phase, Plan
from recil.learning.schedule import STANDARD_FIRST_TASK, Schedule
from recil.learning.task import Task


class Joint(Method):
    class Settings(MethodSettings):
        first: Schedule = STANDARD_FIRST_TASK

    settings: Settings
    keeps_exemplars = False
    always_joint = True

    def plan(self, task: Task) -> Plan:
        return [Phase("training", self.settings.first, self.cross_entropy)]
