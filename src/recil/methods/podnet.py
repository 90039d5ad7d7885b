"""PODNet (Douillard et al., ECCV 2020): keep each stage's pooled outputs near the old model's."""

from copy import deepcopy

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from recil.learning import (
    Batch,
    Data,
    Frozen,
    Group,
    Method,
    MethodSettings,
    Objective,
    Phase,
    Plan,
    Schedule,
    Task,
)
from recil.learning.losses import nca
from recil.learning.pod import pod_loss, pod_targets
from recil.models.backbone import Backbone, Classifier
from recil.models.heads import ProxyHead


class PodNet(Method):
    class Settings(MethodSettings):  # PyCIL, models/podnet.py
        main: Schedule = Schedule(epochs=160)
        finetune: Schedule = Schedule(epochs=20, lr=0.005)
        proxies_per_class: PositiveInt = 10
        spatial_weight: NonNegativeFloat = 5
        flat_weight: NonNegativeFloat = 1
        # The original sets 0.6, but takes it from every class, where it cancels.
        margin: NonNegativeFloat = 0

    settings: Settings

    def build(self, backbone: Backbone) -> Classifier:
        backbone.drop_final_relu()
        self.head = ProxyHead(backbone.width, self.settings.proxies_per_class)
        return Classifier(backbone, self.head)

    def grow(self, task: Task) -> None:
        if not task.is_joint:
            self.teacher = deepcopy(self.network.backbone)
        self.head.add_classes(task.new_classes)

    def plan(self, task: Task) -> Plan:
        training = Phase("training", self.settings.main, self.objective)
        if task.is_joint:
            return [training, self.herding(task)]
        return [
            training,
            # As many exemplars as the old classes have, so that fine-tuning is balanced.
            self.herding(task, quota=self.budget.quota(task.old_classes)),
            Phase("fine-tuning", self.settings.finetune, self.objective, Data.EXEMPLARS),
            self.herding(task),
        ]

    def objective(self, task: Task) -> Objective:
        settings, head = self.settings, self.head

        def loss(batch: Batch) -> Tensor:
            output = self.network(batch.images)
            classification = nca(output.logits, batch.labels, head.scale * settings.margin)
            if task.is_joint:
                return classification
            targets = batch.frozen["teacher"]
            weights = settings.spatial_weight, settings.flat_weight
            return classification + pod_loss(output, targets, task, *weights)

        frozen = {} if task.is_joint else {"teacher": Frozen(self.teacher, pod_targets)}
        all_but_old_proxies = [*self.network.backbone.parameters(), head.proxies[-1], head.scale]
        return Objective(self.network, loss, frozen, [Group(all_but_old_proxies)])
