"""MEMO (Zhou et al., ICLR 2023): one shared trunk, and a last stage for each task."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    STANDARD_FIRST_TASK,
    Backbone,
    Batch,
    Classifier,
    Features,
    Group,
    InputError,
    LinearHeadMethod,
    Loss,
    Objective,
    Phase,
    Plan,
    ResNet,
    Schedule,
    Task,
    alignment,
    linear_head,
    rebalancing,
)


class SharedTrunk(Backbone):
    """A ResNet whose last stage has several copies. Their features are concatenated."""

    def __init__(self, resnet: ResNet) -> None:
        super().__init__()
        self.trunk = resnet
        self.last_stages = nn.ModuleList([resnet.pop_stage()])
        self.width = resnet.width

    def add_last_stage(self) -> None:
        self.last_stages.append(deepcopy(self.last_stages[-1]))
        self.width += self.trunk.width

    def forward(self, images: Tensor) -> Features:
        maps = self.trunk(images).maps
        last_map = torch.cat([stage(maps[-1]) for stage in self.last_stages], 1)
        return Features(last_map.mean((2, 3)), [*maps, last_map])


class Memo(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/memo.py and exps/memo.json
        first: Schedule = STANDARD_FIRST_TASK
        later: Schedule = Schedule(epochs=170, milestones=(80, 120, 150), weight_decay=2e-4)
        auxiliary_weight: NonNegativeFloat = 1
        rebalance: bool = False  # end a task by refitting the head, in place of aligning it

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_LATER_TASK
        rebalance: bool = True

    settings: Settings
    transient = ("auxiliary_head",)

    def build(self, backbone: Backbone) -> Classifier:
        if not isinstance(backbone, ResNet):
            raise InputError(
                "memo needs a built-in ResNet, since it copies the last stage for each task.",
                "Use --backbone resnet18, resnet32 or tiny.",
            )
        self.backbone = SharedTrunk(backbone)
        return super().build(self.backbone)

    def grow(self, task: Task) -> None:
        if not task.is_joint:
            self.backbone.add_last_stage()
            # Sees only the new stage. It has one output for all old classes, and one per new one.
            self.auxiliary_head = linear_head(self.backbone.trunk.width, 1 + task.new_classes)
        super().grow(task)

    def plan(self, task: Task) -> Plan:
        settings = self.settings
        if task.is_joint:
            training = Phase("training", settings.first, self.cross_entropy)
            return [*self.imprinting(), training, self.herding(task)]
        return [
            *self.imprinting(),
            Phase("training", settings.later, self.objective),
            rebalancing(lambda: self.network) if settings.rebalance else alignment(self, task),
            self.herding(task),
        ]

    def objective(self, task: Task) -> Objective:
        """Return the objective that trains all but the earlier tasks' last stages."""
        *old_stages, new_stage = self.backbone.last_stages

        def loss(batch: Batch) -> Loss:
            output = self.network(batch.images)
            new_features = output.pooled[:, -self.backbone.trunk.width :]
            auxiliary_labels = (batch.labels - task.old_classes + 1).clamp(min=0)
            auxiliary_loss = F.cross_entropy(self.auxiliary_head(new_features), auxiliary_labels)
            return {
                "classification": F.cross_entropy(output.logits, batch.labels),
                "auxiliary": self.settings.auxiliary_weight * auxiliary_loss,
            }

        heads = [self.network.head, self.auxiliary_head]
        trained = nn.ModuleList([self.backbone.trunk, new_stage, *heads])
        groups = [Group(list(trained.parameters()))]
        return Objective(self.network, loss, groups=groups, eval_modules=old_stages)
