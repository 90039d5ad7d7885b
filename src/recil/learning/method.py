"""The base class of every method. A method plans each task, and the training loop runs the plan."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, ClassVar, Self

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from recil.config.declared import SettingsModel
from recil.config.validation import validate
from recil.learning.contents import tensors_in
from recil.learning.discriminant import Discriminant
from recil.learning.exemplars import Budget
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
from recil.learning.state import attribute_state, load_state, weights_by_path
from recil.learning.task import Revision, Task
from recil.models.backbone import Backbone, Classifier
from recil.models.freezing import freeze_stages
from recil.models.heads import linear_head

_CORRECTING_SCHEDULE = short_adamw(3)
_STORED_BY_THE_RUN = ("settings", "budget", "exemplars", "_initial_weight", "_initial_names")


class MethodSettings(SettingsModel):
    """The base class of a method's typed settings, which `--method-settings` changes.

    It is a pydantic model: declare each setting as a field with a default.
    """

    @classmethod
    def declares(cls, path: str) -> bool:
        """Return whether `path`, such as `main` or `main.epochs`, starts with a declared name."""
        name, _ = cls._split_path(path)
        return name in cls.model_fields

    @classmethod
    def with_changes(cls, changes: Mapping[str, Any]) -> Self:
        """Return the default settings with `changes` applied.

        Args:
            changes: New values by name. A dotted name such as `main.epochs`, or a nested mapping,
                changes one part of a setting and keeps its other parts.

        Raises:
            InputError: If a name is unknown or a value is invalid.
        """
        values = cls.model_construct().model_dump()
        for path, value in changes.items():
            name, part = cls._split_path(path)
            change = {part: value} if part else value
            if isinstance(change, Mapping) and isinstance(values.get(name), dict):
                values[name] = {**values[name], **change}
            else:
                values[name] = change
        return validate(cls, values, noun="method setting")

    @classmethod
    def _split_path(cls, path: str) -> tuple[str, str]:
        """Split a path into the setting's declared name and the part after the dot."""
        name, _, part = path.lower().replace("-", "_").partition(".")
        declared_names = {declared.lower(): declared for declared in cls.model_fields}
        return declared_names.get(name, name), part


class GradientSettings(MethodSettings):
    """The base class of the settings of a method that trains its backbone by gradients.

    Attributes:
        frozen_stages: How many of the backbone's first stages keep their initial weights. With a
            built-in ResNet, `Batch.images` then holds their output in place of the images.
    """

    frozen_stages: NonNegativeInt = 0


class _ListingOwnMembers(ABCMeta):
    """Keeps a thousand lines about `nn.Module` out of `help(Method)`."""

    def __dir__(cls) -> list[str]:
        return [name for name in super().__dir__() if name not in vars(nn.Module)] + ["__init__"]


class Method(nn.Module, metaclass=_ListingOwnMembers):
    """The base class of a class-incremental learning method.

    A subclass must implement `plan`, and often overrides `build` and `grow`. recil calls `build`
    once, and then `grow` and `plan` for each task. An instance lasts from one joint task to the
    next: each joint update creates a new one. Modules held as attributes are moved to the training
    device automatically. A checkpoint saves all that the method holds: modules, and attributes such
    as tensors, arrays, numbers, and lists or dicts of them.

    Args:
        settings: An instance of the class's `Settings`.
        backbone: The run's initial backbone. The method works on a copy.
        budget: How many exemplars the run allows.

    Attributes:
        Settings: The class of the method's settings, which it reads as `self.settings`. A method
            may also declare `Practical`, a subclass of its `Settings` with the defaults for the
            `practical` profile.
        keeps_exemplars: Whether the method may train on images of old classes again.
        always_joint: Whether each task starts afresh, on all data so far.
        trains_backbone: False if the backbone never changes outside joint tasks. The validation
            features are then cached.
        transient: The attributes that `grow` sets anew for each task, such as a teacher. They are
            neither saved nor counted as memory.
        network: The model to evaluate and deploy.
        exemplars: For each label, a tensor with the ids of its exemplars, best first.
        budget: `budget.quota(classes)` is the most exemplars that one class may keep.
        early_stages: The stages that `frozen_stages` has split off the backbone, or None.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    keeps_exemplars: ClassVar[bool] = True
    always_joint: ClassVar[bool] = False
    trains_backbone: ClassVar[bool] = True
    transient: ClassVar[tuple[str, ...]] = ()

    network: Classifier

    def __init__(self, settings: MethodSettings, backbone: Backbone, budget: Budget) -> None:
        super().__init__()
        self.settings = settings
        self.budget = budget if self.keeps_exemplars else Budget()
        self.exemplars: list[Tensor] = []

        own_backbone = deepcopy(backbone)
        self.network = self.build(own_backbone)
        frozen_stages = settings.frozen_stages if isinstance(settings, GradientSettings) else 0
        self.early_stages = freeze_stages(own_backbone, frozen_stages)

        # The run stores the initial weights once, so a checkpoint leaves out those that still hold.
        initial_weights = weights_by_path(backbone)
        self._initial_weight = lambda name: initial_weights[name]  # a copy shares a function
        names = {tensor: name for name, tensor in weights_by_path(own_backbone).items()}
        self._initial_names = {}
        for path, tensor in weights_by_path(self, self._unsaved).items():
            name = names.get(tensor, "")
            if name in initial_weights and torch.equal(tensor, initial_weights[name]):
                self._initial_names[path] = name

    # What a method overrides to learn new classes

    def build(self, backbone: Backbone) -> Classifier:
        """Return the network before it has any classes. It becomes `self.network`.

        Args:
            backbone: The method's own copy of the initial backbone, which it may change.
        """
        return Classifier(backbone, nn.Identity())

    def grow(self, task: Task) -> None:
        """Create or resize the modules for the classes of `task`, before its plan runs.

        By default, the network gets a larger linear head that keeps the old classes' weights.
        """
        network = self.network
        network.head = linear_head(network.backbone.width, task.classes, grown_from=network.head)

    @abstractmethod
    def plan(self, task: Task) -> Plan:
        """Return the phases and steps that learn `task`, in order.

        The plan must follow from the task's counts alone, and making it must change nothing: it is
        also made before `grow`, for forecasts.
        """

    def also_evaluated(self) -> Mapping[str, Classifier]:
        """Return models besides `network`, by name, whose accuracy is logged as `accuracy/NAME`."""
        return {}

    def class_statistics(self) -> Discriminant | None:
        """Return the sums of the network's pooled training features, if the method keeps them.

        The novelty score is then fitted to all training images, instead of a few of each class.
        """
        return None

    def bytes_beside_exemplar(self, classes: int) -> int:
        """Return what the method stores with each exemplar's pixels, for `--memory-mb`."""
        return 0

    # What a method overrides to learn changes to old classes

    def can_revise(self, revision: Revision) -> bool:
        """Return whether `revising` can learn the added and removed images of `revision`.

        If not, they wait for a joint update.
        """
        return self.keeps_exemplars

    def revising(self, task: Task, revision: Revision) -> Plan:
        """Return the entries that learn `revision`. They run before `grow` and `plan` for `task`.

        The added images are among the exemplars by then, and the removed ones are not. A task with
        new classes trains on the exemplars anyway, so by default only a task without them trains
        here, on the objective from `correcting`.
        """
        if task.new_classes or not revision.changes_images:
            return []

        def trim_exemplars() -> None:
            quota = self.budget.quota(task.classes)
            self.exemplars = [ids[:quota] for ids in self.exemplars]

        return [
            Phase("correcting", _CORRECTING_SCHEDULE, self.correcting, Data.EXEMPLARS),
            Step("trimming the exemplars", trim_exemplars),
        ]

    def correcting(self, task: Task) -> Objective:
        """Return the objective of a task that changes old classes' images, and adds no class."""
        return self.cross_entropy(task)

    # Parts for a plan

    def cross_entropy(self, task: Task) -> Objective:
        """Return the objective that trains the whole network by cross-entropy on all classes.

        Pass this function itself to a `Phase`, as its `bind`.
        """
        return classifying(self.network)

    def herding(
        self, task: Task, quota: int | None = None, by: Callable[[], Backbone] | None = None
    ) -> FeatureStep:
        """Return a step that picks the new classes' exemplars and trims the old classes'.

        It picks as the run's `--exemplars` says, which is by herding unless given.

        Args:
            task: The current task.
            quota: The most exemplars that a class keeps. By default, its share of the budget.
            by: Returns the backbone whose features herding uses. By default, the network's.
        """
        if quota is None:
            quota = self.budget.quota(task.classes)
        selection = self.budget.selection
        backbone = selection.backbone or by or (lambda: self.network.backbone)

        def pick_exemplars(new_classes: list[ClassFeatures]) -> None:
            old = [ids[:quota] for ids in self.exemplars[: task.old_classes]]
            new = [ids[selection.pick(pooled, quota)] for ids, pooled in new_classes]
            self.exemplars = old + new

        def flops() -> int:
            return selection.flops(task.new_image_counts, quota, backbone().width)

        is_foreign = selection.backbone is not None
        return FeatureStep(selection.name, backbone, pick_exemplars, flops, needs_images=is_foreign)

    @property
    def exemplar_ids(self) -> Tensor:
        """The ids of all exemplars in one tensor, in the order of their labels."""
        return torch.cat([torch.empty(0, dtype=torch.int64), *self.exemplars])

    # Checkpoints

    def state(self) -> dict[str, Tensor]:
        """Return all that the method has learned, as tensors by name."""
        changed_weights = {
            path: tensor.detach()
            for path, tensor in weights_by_path(self, self._unsaved).items()
            if not self._is_initial(path, tensor)
        }
        return changed_weights | attribute_state(self, self._unsaved)

    def lasting_tensors(self) -> dict[str, Any]:
        """Return each tensor and array that the method keeps between tasks, by its path."""
        return tensors_in(self, self._unsaved)

    def restore(
        self, increments: Sequence[int], image_counts: Sequence[int], state: Mapping[str, Tensor]
    ) -> None:
        """Restore a new instance: grow it through the tasks so far, and load its tensors.

        Args:
            increments: The number of new classes in each task, from the last joint task on.
            image_counts: The number of training images of each class.
            state: What `state` returned after the last of those tasks.
        """
        device = next(self.parameters()).device
        old_classes = 0
        for new_classes in increments:
            classes = old_classes + new_classes
            self.grow(Task(old_classes, tuple(image_counts[:classes])))
            old_classes = classes
        load_state(self.to(device), state)

    @property
    def _unsaved(self) -> tuple[str, ...]:
        return (*self.transient, *_STORED_BY_THE_RUN)

    def _is_initial(self, path: str, tensor: Tensor) -> bool:
        name = self._initial_names.get(path)
        return name is not None and torch.equal(tensor.cpu(), self._initial_weight(name).cpu())
