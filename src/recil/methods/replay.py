"""Replay: train on the new images and the exemplars together, and nothing more."""

from recil.learning import (
    STANDARD_FIRST_TASK,
    LinearHeadMethod,
    Phase,
    Plan,
    Schedule,
    Task,
    short_adamw,
)


class Replay(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/replay.py
        first: Schedule = STANDARD_FIRST_TASK
        later: Schedule = Schedule(epochs=70, milestones=(30, 50), weight_decay=2e-4)

    class Practical(Settings):
        imprint: bool = True
        first: Schedule = short_adamw(3)
        later: Schedule = short_adamw(2)

    settings: Settings

    def plan(self, task: Task) -> Plan:
        schedule = self.settings.first if task.is_joint else self.settings.later
        training = Phase("training", schedule, self.cross_entropy)
        return [*self.imprinting(), training, self.herding(task)]
