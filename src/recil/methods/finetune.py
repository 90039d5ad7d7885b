"""Fine-tuning, the lower bound: train on the new classes, and do nothing about forgetting."""

import math

import torch.nn.functional as F
from pydantic import NonNegativeInt
from torch import Tensor, nn

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    STANDARD_FIRST_TASK,
    Batch,
    LinearHeadMethod,
    Objective,
    Phase,
    Plan,
    Schedule,
    Task,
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
        objective = self.cross_entropy if self.settings.all_logits else self.new_classes_only
        return [*self.imprinting(), Phase("training", schedule, objective)]

    def new_classes_only(self, task: Task) -> Objective:
        """Return the objective of cross-entropy on the new classes' logits only.

        With one new class this loss is zero, so such a task teaches nothing.
        """
        # The training accuracy is read from this module, so that it leaves out old classes too.
        accuracy_head = nn.Identity()

        def loss(batch: Batch) -> Tensor:
            new_logits = self.network(batch.images).logits[:, task.old_classes :]
            accuracy_head(F.pad(new_logits, (task.old_classes, 0), value=-math.inf))
            return F.cross_entropy(new_logits, batch.labels - task.old_classes)

        return Objective(self.network, loss, head=accuracy_head)
