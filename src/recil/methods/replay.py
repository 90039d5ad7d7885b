"""Replay: train on the new images and the exemplars together."""

from pydantic import NonNegativeInt

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    STANDARD_FIRST_TASK,
    LinearHeadMethod,
    Phase,
    Plan,
    Schedule,
    Task,
    rebalancing,
)


class Replay(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/replay.py
        first: Schedule = STANDARD_FIRST_TASK
        later: Schedule = Schedule(epochs=70, milestones=(30, 50), weight_decay=2e-4)
        rebalance: bool = False  # end a later task by refitting the head

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_LATER_TASK
        rebalance: bool = True

    settings: Settings

    def plan(self, task: Task) -> Plan:
        schedule = self.settings.first if task.is_joint else self.settings.later
        plan = [*self.imprinting(), Phase("training", schedule, self.cross_entropy)]
        if self.settings.rebalance and not task.is_joint:
            plan.append(rebalancing(lambda: self.network))
        return [*plan, self.herding(task)]
