"""Cumulative joint training, the upper bound: each task starts afresh, on all data so far."""

from pydantic import NonNegativeInt

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    STANDARD_FIRST_TASK,
    LinearHeadMethod,
    Phase,
    Plan,
    Schedule,
    Task,
)


class Joint(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):
        first: Schedule = STANDARD_FIRST_TASK

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK

    settings: Settings
    keeps_exemplars = False
    always_joint = True

    def plan(self, task: Task) -> Plan:
        return [*self.imprinting(), Phase("training", self.settings.first, self.cross_entropy)]
