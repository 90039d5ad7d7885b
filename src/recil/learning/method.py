"""The base of every method. A method describes a task; the loop executes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from itertools import accumulate
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from recil.config.settings import Declared
from recil.learning.exemplars import Budget, herd, herding_flops
from recil.learning.plan import ClassFeatures, FeatureStep, Objective, Plan, classifying
from recil.learning.task import Task
from recil.models.backbone import Backbone, Classifier
from recil.models.heads import linear_head
from recil.support.validation import validate


class MethodSettings(Declared):
    @classmethod
    def declares(cls, path: str) -> bool:
        """Whether it has the setting that `main` or `main.epochs` would change."""
        return cls._locate(path)[0] in cls.model_fields

    @classmethod
    def with_changes(cls, changes: Mapping[str, Any]) -> Self:
        """The defaults, but for `changes`. `main.epochs` or a nested mapping changes one part."""
        values = cls.model_construct().model_dump()
        for path, value in changes.items():
            name, part = cls._locate(path)
            change = {part: value} if part else value
            nested = isinstance(change, Mapping) and isinstance(values.get(name), dict)
            values[name] = {**values[name], **change} if nested else change
        return validate(cls, values, noun="method setting")

    @classmethod
    def _locate(cls, path: str) -> tuple[str, str]:
        typed, _, part = path.lower().replace("-", "_").partition(".")
        return {name.lower(): name for name in cls.model_fields}.get(typed, typed), part


class Method(nn.Module, ABC):
    """One instance lasts from a joint task to the next: a joint update starts a new one.

    Modules that are attributes are moved to the device for it. A subclass declares its own
    `Settings`, and reads them as `self.settings`. It may also declare `Practical`, a subclass of
    its `Settings` with the defaults for the `practical` profile.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    keeps_exemplars: ClassVar[bool] = True
    always_joint: ClassVar[bool] = False
    # If it does not, or in joint tasks alone, a validation photo's features are kept between those.
    trains_backbone: ClassVar[bool] = True
    # The modules that the next task needs. Teachers are copied from them, so are not named.
    state_names: tuple[str, ...] = ("network",)

    network: Classifier  # the model to evaluate and deploy

    def __init__(self, settings: MethodSettings, backbone: Backbone, budget: Budget) -> None:
        super().__init__()
        self.settings = settings
        self.budget = budget if self.keeps_exemplars else Budget()
        self.exemplars: list[Tensor] = []  # image ids for each label, best first
        self.network = self.build(deepcopy(backbone))

    @property
    def exemplar_ids(self) -> Tensor:
        return torch.cat([torch.empty(0, dtype=torch.int64), *self.exemplars])

    def build(self, backbone: Backbone) -> Classifier:
        """The network before its first class."""
        return Classifier(backbone, nn.Identity())

    def grow(self, task: Task) -> None:
        """Give all modules the shapes that `task` needs. It comes before the task's plan."""
        network = self.network
        network.head = linear_head(network.backbone.width, task.classes, grown_from=network.head)

    @abstractmethod
    def plan(self, task: Task) -> Plan:
        """What to do for `task`, from its counts alone."""

    def cross_entropy(self, task: Task) -> Objective:
        return classifying(self.network)

    def also_evaluated(self) -> Mapping[str, Classifier]:
        """Models besides `network` whose accuracy is logged, as `accuracy/NAME`."""
        return {}

    def herding(
        self, task: Task, quota: int | None = None, by: Callable[[], Backbone] | None = None
    ) -> FeatureStep:
        """The step that picks the new classes' exemplars, and cuts the old ones' to the quota."""
        kept = self.budget.quota(task.classes) if quota is None else quota
        backbone = by or (lambda: self.network.backbone)

        def pick(new_classes: list[ClassFeatures]) -> None:
            old = [ids[:kept] for ids in self.exemplars[: task.old_classes]]
            self.exemplars = old + [ids[herd(pooled, kept)] for ids, pooled in new_classes]

        def flops() -> int:
            return herding_flops(task.new_image_counts, kept, backbone().width)

        return FeatureStep("herding", backbone, pick, flops)

    def state(self) -> dict[str, Tensor]:
        return self._state_modules().state_dict()

    def restore(
        self, increments: Sequence[int], image_counts: Sequence[int], state: Mapping[str, Tensor]
    ) -> None:
        """Rebuild a new instance from the increments since the last joint task, and its state."""
        for classes, new_classes in zip(accumulate(increments), increments, strict=True):
            self.grow(Task(classes - new_classes, tuple(image_counts[:classes])))
        self._state_modules().load_state_dict(state)

    def _state_modules(self) -> nn.ModuleDict:
        return nn.ModuleDict({name: self.get_submodule(name) for name in self.state_names})
