"""EWC, Elastic Weight Consolidation (Kirkpatrick et al., PNAS 2017): hold important weights still.

As in PyCIL, there is one running estimate of the Fisher information, from the squared gradients of
whole batches. It is taken in eval mode, where PyCIL lets the pass change the batch statistics.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    Backbone,
    Batch,
    Classifier,
    ImageStep,
    Loss,
    Objective,
    Plan,
    Schedule,
    Task,
    total,
)
from recil.methods.finetune import Finetune


class Ewc(Finetune):
    class Settings(Finetune.Settings):  # PyCIL, models/ewc.py
        later: Schedule = Schedule(epochs=180, milestones=(70, 120, 150), weight_decay=2e-4)
        penalty_weight: NonNegativeFloat = 1000
        fisher_limit: PositiveFloat = 1e-4

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_LATER_TASK

    settings: Settings

    def build(self, backbone: Backbone) -> Classifier:
        self.fisher: dict[str, Tensor] = {}  # by the name of a parameter
        return super().build(backbone)

    def plan(self, task: Task) -> Plan:
        estimating = ImageStep("Fisher information", partial(self.estimate_fisher, task))
        return [*super().plan(task), estimating]

    def objective(self, task: Task) -> Objective:
        classification = super().objective(task)
        if task.is_joint:
            return classification

        # The head has grown since, so only its first rows are held.
        held = []
        for name, fisher in self.fisher.items():
            weights = self.network.get_parameter(name)
            held.append((weights, weights[: len(fisher)].detach().clone(), fisher.to(weights)))

        def loss(batch: Batch) -> Loss:
            penalties = [
                (fisher * (weights[: len(fisher)] - old_weights).square()).sum()
                for weights, old_weights, fisher in held
            ]
            return {
                "classification": total(classification.loss(batch)),
                "penalty": self.settings.penalty_weight / 2 * torch.stack(penalties).sum(),
            }

        return replace(classification, loss=loss)

    def estimate_fisher(self, task: Task, batches: Iterable[Batch]) -> None:
        """Blend the new classes' estimate into the old one, by their shares of all classes."""
        sums: dict[str, Tensor] = {}
        batch_count = 0
        for batch in batches:
            self.network.zero_grad()
            F.cross_entropy(self.network(batch.images).logits, batch.labels).backward()
            batch_count += 1
            for name, weights in self.network.named_parameters():
                if weights.grad is not None:
                    sums[name] = sums.get(name, 0) + weights.grad.square()

        old_share = task.old_classes / task.classes
        for name, squares in sums.items():
            fisher = (squares / batch_count).clamp(max=self.settings.fisher_limit)
            if name in self.fisher:
                earlier = self.fisher[name]
                fisher[: len(earlier)].lerp_(earlier, old_share)
            self.fisher[name] = fisher
