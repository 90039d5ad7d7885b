"""PODNet (Douillard et al., ECCV 2020): keep each stage's pooled outputs near the old model's."""

from copy import deepcopy

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import nn

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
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
    OptionalSchedule,
    Phase,
    Plan,
    ProxyHead,
    Schedule,
    Task,
    imprinting_proxies,
    nca,
    pod_losses,
    pod_targets,
    rebalancing_proxies,
    short_adamw,
)


class PodNet(Method):
    class Settings(GradientSettings):  # PyCIL, models/podnet.py
        main: Schedule = Schedule(epochs=160)
        first: OptionalSchedule = None  # for a joint task; if None, `main`
        finetune: Schedule = Schedule(epochs=20, lr=0.005)
        proxies_per_class: int = Field(default=10, ge=1, le=1000)
        spatial_weight: NonNegativeFloat = 5
        flat_weight: NonNegativeFloat = 1
        # The original sets 0.6, but subtracts it from every class's logit, so it has no effect.
        margin: NonNegativeFloat = 0
        imprint: bool = False  # initialise each new class's proxies from its features
        rebalance: bool = False  # reset all classes' proxies, before and after their training
        initial_scale: PositiveFloat = 1  # multiplies the logits; too slow to learn in few epochs

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        rebalance: bool = True
        initial_scale: PositiveFloat = 20
        first: OptionalSchedule = PRACTICAL_FIRST_TASK
        main: Schedule = PRACTICAL_LATER_TASK
        finetune: Schedule = short_adamw(1, lr=3e-5)

    settings: Settings
    transient = ("teacher",)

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
        settings = self.settings
        imprinting = [self.imprinting(task)] if settings.imprint else []
        if task.is_joint:
            training = Phase("training", settings.first or settings.main, self.objective)
            return [*imprinting, training, self.herding(task)]
        return [
            *imprinting,
            Phase("training", settings.main, self.objective),
            *self.rebalancing(task),
            # New classes get as many exemplars as the old ones, so that fine-tuning is balanced.
            self.herding(task, quota=self.budget.quota(task.old_classes)),
            Phase("fine-tuning", settings.finetune, self.objective, Data.EXEMPLARS),
            self.herding(task),
        ]

    def imprinting(self, task: Task) -> FeatureStep:
        """Return the step that sets the new classes' proxies, or all of them with `rebalance`."""
        if self.settings.rebalance:
            return rebalancing_proxies(lambda: self.network.backbone, self.head, task)
        return imprinting_proxies(lambda: self.network.backbone, self.head, task)

    def rebalancing(self, task: Task) -> Plan:
        """Return the step that resets all proxies, as a list that is empty without `rebalance`."""
        return [self.imprinting(task)] if self.settings.rebalance else []

    def objective(self, task: Task) -> Objective:
        """Return the objective that trains all but the old classes' proxies."""
        settings = self.settings
        head = self.head

        def loss(batch: Batch) -> Loss:
            output = self.network(batch.images)
            margin = head.scale * settings.margin
            terms = {"classification": nca(output.logits, batch.labels, margin)}
            if not task.is_joint:
                terms |= pod_losses(
                    output,
                    batch.frozen["teacher"],
                    task,
                    spatial_weight=settings.spatial_weight,
                    flat_weight=settings.flat_weight,
                )
            return terms

        frozen = {} if task.is_joint else {"teacher": Frozen(self.teacher, pod_targets)}
        new_proxies = head.proxies[-1]
        trained = Group([*self.network.backbone.parameters(), new_proxies, head.scale])
        return Objective(self.network, loss, frozen, groups=[trained])
