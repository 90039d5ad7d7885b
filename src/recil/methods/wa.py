"""WA (Zhao et al., CVPR 2020): distil the old model, then align the new classes' weights."""

from copy import deepcopy

from pydantic import NonNegativeInt, PositiveFloat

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
    alignment,
    distilling,
)


class WeightAligning(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/wa.py
        first: Schedule = STANDARD_FIRST_TASK
        later: Schedule = Schedule(epochs=170, milestones=(60, 100, 140), weight_decay=2e-4)
        temperature: PositiveFloat = 2

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_LATER_TASK

    settings: Settings
    transient = ("teacher",)

    def grow(self, task: Task) -> None:
        self.teacher = deepcopy(self.network)
        super().grow(task)

    def plan(self, task: Task) -> Plan:
        if task.is_joint:
            training = Phase("training", self.settings.first, self.cross_entropy)
            return [*self.imprinting(), training, self.herding(task)]
        training = Phase("training", self.settings.later, self.objective)
        return [*self.imprinting(), training, alignment(self, task), self.herding(task)]

    def objective(self, task: Task) -> Objective:
        old_share = task.old_classes / task.classes
        return distilling(
            self.network,
            self.teacher,
            self.settings.temperature,
            label_weight=1 - old_share,
            teacher_weight=old_share,
        )
