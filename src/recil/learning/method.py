"""The base class of every method. A method plans each task, and the training loop runs the plan."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from itertools import accumulate
from typing import Any, ClassVar, Self

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from recil.config.declared import SettingsModel
from recil.config.validation import validate
from recil.learning.discriminant import Discriminant
from recil.learning.exemplars import Budget, herd, herding_flops
from recil.learning.plan import (
    ClassFeatures,
    Data,
    FeatureStep,
    Objective,
    Phase,
    Plan,
    Step,
    classifying,
)
from recil.learning.schedule import short_adamw
from recil.learning.task import Revision, Task
from recil.models.backbone import Backbone, Classifier
from recil.models.freezing import freeze_stages
from recil.models.heads import linear_head

_CORRECTING = short_adamw(3)


class MethodSettings(SettingsModel):
    """The base class of a method's typed settings, which `--method-settings` changes."""

    @classmethod
    def declares(cls, path: str) -> bool:
        """Return whether `path`, such as `main` or `main.epochs`, starts with a declared name."""
        return cls._locate(path)[0] in cls.model_fields

    @classmethod
    def with_changes(cls, changes: Mapping[str, Any]) -> Self:
        """Return the default settings with `changes` applied.

        A dotted name such as `main.epochs`, or a nested mapping, changes one part of a setting and
        keeps its other parts.
        """
        values = cls.model_construct().model_dump()
        for path, value in changes.items():
            name, part = cls._locate(path)
            change = {part: value} if part else value
            nested = isinstance(change, Mapping) and isinstance(values.get(name), dict)
            values[name] = {**values[name], **change} if nested else change
        return validate(cls, values, noun="method setting")

    @classmethod
    def _locate(cls, path: str) -> tuple[str, str]:
        """Split a path into the setting's declared name and the part after the dot."""
        typed, _, part = path.lower().replace("-", "_").partition(".")
        return {name.lower(): name for name in cls.model_fields}.get(typed, typed), part


class GradientSettings(MethodSettings):
    """The base class of the settings of a method that trains its backbone by gradients."""

    # These stages keep their initial weights. A batch then holds their output in place of images.
    frozen_stages: NonNegativeInt = 0


class Method(nn.Module, ABC):
    """The base class of a class-incremental learning method.

    An instance lasts from one joint task to the next: each joint update creates a new one. Modules
    held as attributes are moved to the training device automatically.

    A subclass declares its own `Settings`, and reads them as `self.settings`. It may also declare
    `Practical`, a subclass of its `Settings` with the defaults for the `practical` profile.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    keeps_exemplars: ClassVar[bool] = True
    always_joint: ClassVar[bool] = False
    # False if the backbone never changes outside joint tasks. Validation features are then cached.
    trains_backbone: ClassVar[bool] = True
    # The modules that a checkpoint saves. Teachers are copies of these, so need not be listed.
    state_names: tuple[str, ...] = ("network",)

    network: Classifier  # the model to evaluate and deploy

    def __init__(self, settings: MethodSettings, backbone: Backbone, budget: Budget) -> None:
        super().__init__()
        self.settings = settings
        self.budget = budget if self.keeps_exemplars else Budget()
        self.exemplars: list[Tensor] = []  # image ids for each label, best first
        backbone = deepcopy(backbone)
        self.network = self.build(backbone)
        frozen_stages = settings.frozen_stages if isinstance(settings, GradientSettings) else 0
        self.early_stages = freeze_stages(backbone, frozen_stages)

    @property
    def exemplar_ids(self) -> Tensor:
        return torch.cat([torch.empty(0, dtype=torch.int64), *self.exemplars])

    def build(self, backbone: Backbone) -> Classifier:
        """Return the network before it has any classes."""
        return Classifier(backbone, nn.Identity())

    def grow(self, task: Task) -> None:
        """Resize the modules for the classes of `task`. This is called before `plan`."""
        network = self.network
        network.head = linear_head(network.backbone.width, task.classes, grown_from=network.head)

    @abstractmethod
    def plan(self, task: Task) -> Plan:
        """Return the phases and steps that learn `task`, decided from its counts alone."""

    def can_revise(self, revision: Revision) -> bool:
        """Return whether `revising` can learn the revision's added and removed images."""
        return self.keeps_exemplars

    def revising(self, task: Task, revision: Revision) -> Plan:
        """Return the entries that learn a revision. They run before the task's `grow` and `plan`.

        The added images are among the exemplars by then, and the removed ones are not. So a task
        with new classes trains on them anyway.
        """
        if task.new_classes or not revision.changes_images:
            return []

        def trim() -> None:
            self.exemplars = [ids[: self.budget.quota(task.classes)] for ids in self.exemplars]

        training = Phase("correcting", _CORRECTING, self.correcting, Data.EXEMPLARS)
        return [training, Step("trimming the exemplars", trim)]

    def correcting(self, task: Task) -> Objective:
        """Return the objective of a task that brings new images of old classes, but no class."""
        return self.cross_entropy(task)

    def class_statistics(self) -> Discriminant | None:
        """Return the sums of the network's pooled training features, if the method keeps them.

        The novelty score then rests on all training images, instead of a few of each class.
        """
        return None

    def cross_entropy(self, task: Task) -> Objective:
        """Return the objective that trains the whole network by cross-entropy on all classes."""
        return classifying(self.network)

    def also_evaluated(self) -> Mapping[str, Classifier]:
        """Return models besides `network` whose accuracy is logged, as `accuracy/NAME`."""
        return {}

    def herding(
        self, task: Task, quota: int | None = None, by: Callable[[], Backbone] | None = None
    ) -> FeatureStep:
        """Return a step that picks the new classes' exemplars and trims the old classes'.

        Each class keeps at most `quota`, by default its share of the budget. `by` returns the
        backbone whose features decide, by default the network's.
        """
        kept = self.budget.quota(task.classes) if quota is None else quota
        backbone = by or (lambda: self.network.backbone)

        def pick(new_classes: list[ClassFeatures]) -> None:
            old = [ids[:kept] for ids in self.exemplars[: task.old_classes]]
            self.exemplars = old + [ids[herd(pooled, kept)] for ids, pooled in new_classes]

        def flops() -> int:
            return herding_flops(task.new_image_counts, kept, backbone().width)

        return FeatureStep("herding", backbone, pick, flops)

    def state(self) -> dict[str, Tensor]:
        """Return the tensors of the modules in `state_names`, for a checkpoint."""
        return self._state_modules().state_dict()

    def restore(
        self, increments: Sequence[int], image_counts: Sequence[int], state: Mapping[str, Tensor]
    ) -> None:
        """Restore a new instance from a checkpoint's `state`.

        It first grows through `increments`, the new classes of each task from the last joint task
        on, so that the shapes match.
        """
        for classes, new_classes in zip(accumulate(increments), increments, strict=True):
            self.grow(Task(classes - new_classes, tuple(image_counts[:classes])))
        self._state_modules().load_state_dict(state)

    def _state_modules(self) -> nn.ModuleDict:
        return nn.ModuleDict({name: self.get_submodule(name) for name in self.state_names})
