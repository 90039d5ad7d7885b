"""iCaRL (Rebuffi et al., CVPR 2017): distil the old model, and classify by the nearest mean."""

from copy import deepcopy

from pydantic import NonNegativeInt, PositiveFloat

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    STANDARD_FIRST_TASK,
    Backbone,
    ClassFeatures,
    Classifier,
    Data,
    FeatureStep,
    LinearHeadMethod,
    NearestMeanHead,
    Objective,
    Phase,
    Plan,
    Revision,
    Schedule,
    Task,
    classifying,
    distilling,
    linear_head,
)


class ICaRL(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/icarl.py
        first: Schedule = STANDARD_FIRST_TASK
        later: Schedule = Schedule(epochs=170, milestones=(80, 120), weight_decay=2e-4)
        temperature: PositiveFloat = 2

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_LATER_TASK

    settings: Settings
    transient = ("teacher",)

    def build(self, backbone: Backbone) -> Classifier:
        # The learner shares the backbone. Its linear head is used for training, and not deployed.
        self.learner = super().build(backbone)
        return super().build(backbone)

    def grow(self, task: Task) -> None:
        self.teacher = deepcopy(self.learner)
        width = self.network.backbone.width
        self.linear_head = linear_head(width, task.classes, grown_from=self.learner.head)
        self.learner.head = self.linear_head
        self.means = NearestMeanHead(width, task.classes)
        self.network.head = self.means

    def plan(self, task: Task) -> Plan:
        schedule = self.settings.first if task.is_joint else self.settings.later
        return [
            *self.imprinting(self.learner),
            Phase("training", schedule, self.objective),
            self.herding(task),
            self.averaging(),
        ]

    def revising(self, task: Task, revision: Revision) -> Plan:
        correcting = super().revising(task, revision)
        return [*correcting, self.averaging()] if correcting else []

    def correcting(self, task: Task) -> Objective:
        return classifying(self.learner)

    def objective(self, task: Task) -> Objective:
        if task.is_joint:
            return classifying(self.learner)
        return distilling(self.learner, self.teacher, self.settings.temperature)

    def averaging(self) -> FeatureStep:
        """Return the step that sets each class's mean from its exemplars."""

        def set_means(classes: list[ClassFeatures]) -> None:
            self.means.fit([exemplars.pooled for exemplars in classes])

        backbone = self.network.backbone
        return FeatureStep("class means", lambda: backbone, set_means, data=Data.EXEMPLARS)
