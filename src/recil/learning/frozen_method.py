"""The base class of the methods that fit a head to a frozen backbone's features."""

from abc import abstractmethod

from pydantic import Field
from torch import nn

from recil.learning.imprinting import imprinting_proxies
from recil.learning.method import Method, MethodSettings
from recil.learning.plan import FeatureStep, Group, Objective, Phase, Plan, classifying
from recil.learning.schedule import Schedule, short_adamw
from recil.learning.task import Task
from recil.models.adapters import add_adapters
from recil.models.backbone import Backbone, Classifier
from recil.models.heads import ProxyHead
from recil.models.views import Rotated

_TUNING_HEAD_SCALE = 30


class FrozenBackboneMethod(Method):
    """The base class of a method that fits a head to frozen features, without gradients.

    A subclass implements `build_network`, `grow_head` and `fitting`, in place of `Method`'s
    `build`, `grow` and `plan`.

    With the setting `tune`, it first fine-tunes the backbone in each joint task, as APER and RanPAC
    do, and then freezes it.
    """

    class Settings(MethodSettings):
        tune: bool = False  # tunes a transformer through adapters, any other network in full
        mixed_precision: bool = False  # let the fast engine compute the training features in bf16
        rotations: int = Field(default=0, ge=0, le=35)  # extra, evenly rotated views of each photo
        adapter_tuning: Schedule = Schedule(epochs=20, lr=0.01)  # PILOT, exps/ranpac.json
        full_tuning: Schedule = Schedule(
            epochs=3, lr=1e-4, optimiser="adamw", warm_up=0.15, frozen_statistics=True
        )

    class Practical(Settings):
        mixed_precision: bool = True
        adapter_tuning: Schedule = short_adamw(3, lr=1e-3)
        full_tuning: Schedule = short_adamw(3, lr=1e-4)

    settings: Settings
    keeps_exemplars = False
    trains_backbone = False
    transient = ("tuning_head", "learner")

    @abstractmethod
    def build_network(self, backbone: Backbone) -> Classifier:
        """Return the network to deploy, built on `backbone`, before it has any classes."""

    @abstractmethod
    def grow_head(self, task: Task) -> None:
        """Add the new classes of `task` to the head."""

    @abstractmethod
    def fitting(self, task: Task) -> FeatureStep:
        """Return the step that fits the head to the features of the new classes of `task`."""

    def build(self, backbone: Backbone) -> Classifier:
        """Prepare `backbone` for tuning if `tune` is set, and call `build_network`."""
        if self.settings.tune:
            adapters = add_adapters(backbone)
            self.has_adapters = len(adapters) > 0
            self.tuned: nn.Module = adapters if self.has_adapters else backbone

            # This cosine head is used only for tuning, and is neither deployed nor stored.
            self.tuning_head = ProxyHead(backbone.width, proxies_per_class=1)
            nn.init.constant_(self.tuning_head.scale, _TUNING_HEAD_SCALE)
            self.learner = Classifier(backbone, self.tuning_head)
        return self.build_network(backbone)

    def grow(self, task: Task) -> None:
        """Grow the tuning head if `task` tunes, and call `grow_head`."""
        if self.settings.tune and task.is_joint:
            self.tuning_head.add_classes(task.classes)
        self.grow_head(task)

    def plan(self, task: Task) -> Plan:
        """Return the step from `fitting`, after the entries that tune the backbone, if any."""
        settings = self.settings
        # Tuning needs at least two classes to tell apart.
        tunes = settings.tune and task.is_joint and task.classes > 1
        if not tunes:
            return [self.fitting(task)]

        schedule = settings.adapter_tuning if self.has_adapters else settings.full_tuning
        return [
            imprinting_proxies(lambda: self.learner.backbone, self.tuning_head, task),
            Phase("tuning", schedule, self.tuning),
            self.fitting(task),
        ]

    def tuning(self, task: Task) -> Objective:
        """Return the objective that fine-tunes the backbone or its adapters, by cross-entropy."""
        trained = Group([*self.tuned.parameters(), *self.tuning_head.parameters()])
        return Objective(self.learner, classifying(self.learner).loss, groups=[trained])

    def at_all_angles(self, backbone: Backbone) -> Backbone:
        """Return a backbone that concatenates the features of an image and of its rotations.

        Its width is `backbone.width × (1 + settings.rotations)`, and the upright view comes first.
        """
        if not self.settings.rotations:
            return backbone
        return Rotated(backbone, angles=1 + self.settings.rotations)
