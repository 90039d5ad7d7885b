"""POD-AANet (Liu et al., CVPR 2021): PODNet's losses, on a stable and a plastic branch.

As in the authors' POD-AANets code, the branches are fused by a plain mean, not by learned weights.
"""

from copy import deepcopy
from dataclasses import replace

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import nn

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    Backbone,
    Classifier,
    Data,
    DistanceProxyHead,
    Group,
    InputError,
    Objective,
    OptionalSchedule,
    Phase,
    Plan,
    ResNet,
    Schedule,
    StableAndPlastic,
    Task,
    adapt_resnet,
    short_adamw,
    trainable_parameters,
)
from recil.methods.podnet import PodNet


class PodAaNet(PodNet):
    class Settings(PodNet.Settings):  # POD-AANets' CIFAR-100 options; the epochs match the paper
        main: Schedule = Schedule(epochs=160)
        finetune: Schedule = Schedule(epochs=20, milestones=(), lr=0.05)
        proxies_per_class: int = Field(default=10, ge=1, le=1000)
        spatial_weight: NonNegativeFloat = 3
        flat_weight: NonNegativeFloat = 1
        gradient_limit: PositiveFloat = 5
        small_stem: bool = True  # a 3 × 3, stride-1 first layer in ResNet-18: 4 × the map area

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        rebalance: bool = True
        initial_scale: PositiveFloat = 10  # its similarities have twice a cosine's range
        first: OptionalSchedule = PRACTICAL_FIRST_TASK
        main: Schedule = PRACTICAL_LATER_TASK
        finetune: Schedule = short_adamw(1, lr=3e-5)

    settings: Settings

    def build(self, backbone: Backbone) -> Classifier:
        if not isinstance(backbone, ResNet):
            raise InputError(
                "pod-aanet needs a built-in ResNet, since it fuses two branches after each stage.",
                "Use --backbone resnet18, resnet32 or tiny.",
            )
        adapt_resnet(backbone, self.settings.small_stem)
        self.head = DistanceProxyHead(backbone.width, self.settings.proxies_per_class)
        nn.init.constant_(self.head.scale, self.settings.initial_scale)
        return Classifier(backbone, self.head)

    def grow(self, task: Task) -> None:
        backbone = self.network.backbone
        self.head.add_classes(task.new_classes)
        if task.is_joint:
            nn.init.normal_(self.head.proxies[0], std=backbone.width**-0.5)
            return

        self.teacher = deepcopy(backbone)
        if isinstance(backbone, ResNet):  # in the second task, it becomes two branches
            self.network.backbone = StableAndPlastic(backbone)
            nn.init.constant_(self.head.scale, self.settings.initial_scale)

    def plan(self, task: Task) -> Plan:
        if task.is_joint:
            return super().plan(task)
        return [
            self.imprinting(task),  # the original imprints from the second task on
            Phase("training", self.settings.main, self.objective),
            *self.rebalancing(task),
            self.herding(task, quota=self.budget.quota(task.old_classes)),
            Phase("fine-tuning", self.settings.finetune, self.proxies_only, Data.EXEMPLARS),
            self.herding(task),
        ]

    def objective(self, task: Task) -> Objective:
        backbone_parameters = trainable_parameters(self.network.backbone)
        new_proxies = self.head.proxies[-1]
        return replace(
            super().objective(task),
            groups=[Group([*backbone_parameters, new_proxies, self.head.scale])],
            gradient_limit=self.settings.gradient_limit,
        )

    def correcting(self, task: Task) -> Objective:
        trained = Group([*trainable_parameters(self.network.backbone), *self.head.parameters()])
        return replace(self.cross_entropy(task), groups=[trained])

    def proxies_only(self, task: Task) -> Objective:
        """Return the objective that trains only the head's proxies.

        Batch normalisation stays in train mode, as in the original, so its statistics still change.
        """
        return replace(self.objective(task), groups=[Group(list(self.head.proxies))])
