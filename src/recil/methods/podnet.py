"""PODNet (Douillard et al., ECCV 2020): keep each stage's pooled outputs near the old model's."""

from copy import deepcopy

from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn

from recil.learning import (
    Backbone,
    Batch,
    Classifier,
    Data,
    FeatureStep,
    Frozen,
    GradientSettings,
    Group,
    Loss,
    Method,
    Objective,
    Phase,
    Plan,
    ProxyHead,
    Schedule,
    Task,
    imprinting_proxies,
    nca,
    pod_losses,
    pod_targets,
    short_adamw,
)


class PodNet(Method):
    class Settings(GradientSettings):  # PyCIL, models/podnet.py
        main: Schedule = Schedule(epochs=160)
        finetune: Schedule = Schedule(epochs=20, lr=0.005)
        proxies_per_class: int = Field(default=10, ge=1, le=1000)
        spatial_weight: NonNegativeFloat = 5
        flat_weight: NonNegativeFloat = 1
        # The original sets 0.6, but subtracts it from every class's logit, so it has no effect.
        margin: NonNegativeFloat = 0
        imprint: bool = False  # initialise each new class's proxies from its features
        initial_scale: PositiveFloat = 1  # multiplies the logits; too slow to learn in few epochs

    class Practical(Settings):
        imprint: bool = True
        initial_scale: PositiveFloat = 20
        main: Schedule = short_adamw(3)
        finetune: Schedule = short_adamw(1, lr=3e-5)

    settings: Settings

    def build(self, backbone: Backbone) -> Classifier:
        backbone.drop_final_relu()
        self.head = ProxyHead(backbone.width, self.settings.proxies_per_class)
        nn.init.constant_(self.head.scale, self.settings.initial_scale)
        return Classifier(backbone, self.head)

    def grow(self, task: Task) -> None:
        if not task.is_joint:
            self.teacher = deepcopy(self.network.backbone)
        self.head.add_classes(task.new_classes)

    def plan(self, task: Task) -> Plan:
        training = Phase("training", self.settings.main, self.objective)
        start = [self.imprinting(task)] if self.settings.imprint else []
        if task.is_joint:
            return [*start, training, self.herding(task)]
        return [
            *start,
            training,
            # New classes get as many exemplars as the old ones, so that fine-tuning is balanced.
            self.herding(task, quota=self.budget.quota(task.old_classes)),
            Phase("fine-tuning", self.settings.finetune, self.objective, Data.EXEMPLARS),
            self.herding(task),
        ]

    def imprinting(self, task: Task) -> FeatureStep:
        return imprinting_proxies(lambda: self.network.backbone, self.head, task)

    def objective(self, task: Task) -> Objective:
        settings, head = self.settings, self.head

        def loss(batch: Batch) -> Loss:
            output = self.network(batch.images)
            margin = head.scale * settings.margin
            terms = {"classification": nca(output.logits, batch.labels, margin)}
            if task.is_joint:
                return terms
            targets = batch.frozen["teacher"]
            weights = settings.spatial_weight, settings.flat_weight
            return terms | pod_losses(output, targets, task, *weights)

        frozen = {} if task.is_joint else {"teacher": Frozen(self.teacher, pod_targets)}
        all_but_old_proxies = [*self.network.backbone.parameters(), head.proxies[-1], head.scale]
        return Objective(self.network, loss, frozen, [Group(all_but_old_proxies)])
