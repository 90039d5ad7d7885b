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
        rebalance: bool = False  # end a task by refitting the head, in place of aligning it

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        rebalance: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_EXPANSION

    settings: Settings
    transient = ("auxiliary_head",)

    def build(self, backbone: Backbone) -> Classifier:
        self.branches = [backbone]
        return super().build(Branches(self.branches))

    def grow(self, task: Task) -> None:
        if not task.is_joint:
            new_branch = deepcopy(self.branches[-1])
            self.branches.append(new_branch)
            self.network.backbone = Branches(self.branches)
            # Sees only the new branch. It has one output for all old classes, and one per new one.
            self.auxiliary_head = linear_head(new_branch.width, 1 + task.new_classes)
        super().grow(task)

    def plan(self, task: Task) -> Plan:
        if task.is_joint:
            training = Phase("training", self.settings.first, self.cross_entropy)
            return [*self.imprinting(), training, self.herding(task)]

        plan = [*self.imprinting(), Phase("training", self.settings.later, self.objective)]
        if self.settings.rebalance:
            plan.append(rebalancing(lambda: self.network))
        else:
            plan.append(alignment(self, task))
        plan.append(self.herding(task))
        return plan

    def objective(self, task: Task) -> Objective:
        """Return the objective that trains the new branch, the head and the auxiliary head."""
        *old_branches, new_branch = self.branches
        frozen = {
            f"branch {index}": Frozen(
                branch, lambda features: [features.pooled], Lifetime.UNTIL_JOINT_UPDATE
            )
            for index, branch in enumerate(old_branches)
        }

        def loss(batch: Batch) -> Loss:
            old_features = [batch.frozen[name][0] for name in frozen]
            new_features = new_branch(batch.images).pooled
            logits = self.network.head(torch.cat([*old_features, new_features], 1))

            auxiliary_labels = (batch.labels - task.old_classes + 1).clamp(min=0)
            auxiliary_loss = F.cross_entropy(self.auxiliary_head(new_features), auxiliary_labels)
            return {
                "classification": F.cross_entropy(logits, batch.labels),
                "auxiliary": self.settings.auxiliary_weight * auxiliary_loss,
            }

        return Objective(self, loss, frozen)
