"""WA (Zhao et al., CVPR 2020): distil the old model, then align the new classes' weights."""

from copy import deepcopy

from pydantic import PositiveFloat

from recil.learning import (
    STANDARD_FIRST_TASK,
    LinearHeadMethod,
    Objective,
    Phase,
    Plan,
    Schedule,
    Task,
    alignment,
    distilling,
    short_adamw,
)


class WeightAligning(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/wa.py
        first: Schedule = STANDARD_FIRST_TASK
        later: Schedule = Schedule(epochs=170, milestones=(60, 100, 140), weight_decay=2e-4)
        temperature: PositiveFloat = 2

    class Practical(Settings):
        imprint: bool = True
        first: Schedule = short_adamw(3)
        later: Schedule = short_adamw(2)

    settings: Settings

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
        temperature = self.settings.temperature
        return distilling(self.network, self.teacher, temperature, 1 - old_share, old_share)
