"""Cumulative joint training, the upper bound: each task starts afresh, on all data so far."""

from recil.learning import (
    STANDARD_FIRST_TASK,
    LinearHeadMethod,
    Phase,
    Plan,
    Schedule,
    Task,
    short_adamw,
)


class Joint(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):
        first: Schedule = STANDARD_FIRST_TASK

    class Practical(Settings):
        imprint: bool = True
        first: Schedule = short_adamw(3)

    settings: Settings
    keeps_exemplars = False
    always_joint = True

    def plan(self, task: Task) -> Plan:
        return [*self.imprinting(), Phase("training", self.settings.first, self.cross_entropy)]
