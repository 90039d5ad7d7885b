"""Fine-tuning, the lower bound: train on the new classes, and do nothing about forgetting."""

from pydantic import NonNegativeInt

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    STANDARD_FIRST_TASK,
    LinearHeadMethod,
    Objective,
    Phase,
    Plan,
    Schedule,
    Task,
    classifying_new,
)


class Finetune(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/finetune.py
        first: Schedule = STANDARD_FIRST_TASK
        later: Schedule = Schedule(epochs=80, milestones=(40, 70), weight_decay=2e-4)
        # PyCIL's loss uses only the new classes' logits. Using all also pushes the old ones down.
        all_logits: bool = False

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_LATER_TASK
        all_logits: bool = True  # otherwise the new classes never outscore the old ones

    settings: Settings
    keeps_exemplars = False

    def plan(self, task: Task) -> Plan:
        schedule = self.settings.first if task.is_joint else self.settings.later
        return [*self.imprinting(), Phase("training", schedule, self.objective)]

    def objective(self, task: Task) -> Objective:
        if task.is_joint or self.settings.all_logits:
            return self.cross_entropy(task)
        return classifying_new(self.network, task)
