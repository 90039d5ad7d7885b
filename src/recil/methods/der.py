"""DER, Dynamically Expandable Representation (Yan et al., CVPR 2021): a backbone for each task.

As in PyCIL and the RECIL paper's code, there is no pruning, and weight alignment replaces the
authors' second stage, which learns the classifier anew. `rebalance` brings that stage back.
"""

from copy import deepcopy

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt

from recil.learning import (
    PRACTICAL_EXPANSION,
    PRACTICAL_FIRST_TASK,
    STANDARD_FIRST_TASK,
    Backbone,
    Batch,
    Branches,
    Classifier,
    Frozen,
    Lifetime,
    LinearHeadMethod,
    Loss,
    Objective,
    Phase,
    Plan,
    Schedule,
    Task,
    alignment,
    linear_head,
    rebalancing,
)


class Der(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/der.py
        first: Schedule = STANDARD_FIRST_TASK
        later: Schedule = Schedule(epochs=170, milestones=(80, 120, 150), weight_decay=2e-4)
        auxiliary_weight: NonNegativeFloat = 1
        rebalance: bool = False  # end a task by imprinting the head, in place of aligning it

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        rebalance: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_EXPANSION

    settings: Settings

    def build(self, backbone: Backbone) -> Classifier:
        self.branches = [backbone]
        return super().build(Branches(self.branches))

    def grow(self, task: Task) -> None:
        if not task.is_joint:
            self.branches.append(deepcopy(self.branches[-1]))
            self.network.backbone = Branches(self.branches)
            # Sees only the new branch. It has one output per new class, and one for all old ones.
            self.auxiliary_head = linear_head(self.branches[-1].width, task.new_classes + 1)
        super().grow(task)

    def plan(self, task: Task) -> Plan:
        if task.is_joint:
            training = Phase("training", self.settings.first, self.cross_entropy)
            return [*self.imprinting(), training, self.herding(task)]
        training = Phase("training", self.settings.later, self.objective)
        balancing = (
            rebalancing(lambda: self.network) if self.settings.rebalance else alignment(self, task)
        )
        return [*self.imprinting(), training, balancing, self.herding(task)]

    def objective(self, task: Task) -> Objective:
        *old_branches, new_branch = self.branches
        frozen = {
            f"branch {index}": Frozen(branch, lambda out: [out.pooled], Lifetime.UNTIL_JOINT_UPDATE)
            for index, branch in enumerate(old_branches)
        }

        def loss(batch: Batch) -> Loss:
            new = new_branch(batch.images).pooled
            logits = self.network.head(torch.cat([*(batch.frozen[n][0] for n in frozen), new], 1))
            new_labels = (batch.labels - task.old_classes + 1).clamp(min=0)
            auxiliary = F.cross_entropy(self.auxiliary_head(new), new_labels)
            return {
                "classification": F.cross_entropy(logits, batch.labels),
                "auxiliary": self.settings.auxiliary_weight * auxiliary,
            }

        return Objective(self, loss, frozen)
