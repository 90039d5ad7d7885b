"""Adds to a run's inputs what a method needs in torch: its class, its backbone and a device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from recil.config.presets import PRETRAINED_METHODS
from recil.config.settings import ExperimentSettings, Settings
from recil.data.framing import framing_of
from recil.data.image_set import image_set
from recil.data.inputs import (
    Inputs,
    check_memory,
    decode_inputs,
    list_photos,
    warn_unless_pretrained,
)
from recil.data.photo import Photo
from recil.data.pixel_store import open_store
from recil.learning.exemplars import Budget
from recil.learning.frozen_method import FrozenBackboneMethod
from recil.learning.method import Method, MethodSettings
from recil.learning.task import Task
from recil.models.backbone import Backbone
from recil.models.build import build_backbone, rebuild_backbone
from recil.models.normalise import Normalise
from recil.training.checkpoint import Checkpoint, load_tensors
from recil.training.engine import TrainingSetup, engine_for, with_precision
from recil.training.loader import ImageLoader
from recil.training.memory import exemplars_within
from recil.training.method_lookup import find_method, method_settings_for
from recil.training.selection import selection_for


@dataclass(frozen=True, kw_only=True)
class ExperimentSetup(Inputs):
    """An experiment's inputs, with all that is needed to create its method and its loaders."""

    settings: ExperimentSettings
    device: torch.device
    method_type: type[Method]
    method_settings: MethodSettings
    initial_backbone: Backbone

    def val_loader(self) -> ImageLoader:
        return self.loader(self.validation_photos, self.rows)

    def train_loader(self) -> ImageLoader:
        """Return a loader of the training photos, under the method's labels."""
        photos = self.catalog.train
        return self.loader(photos, self.rows, self.catalog.method_labels_of(photos))

    def stand_in_loader(self, image_counts: Sequence[int]) -> ImageLoader:
        """Return validation photos under made-up labels, for work whose result is thrown away."""
        labels = np.arange(len(image_counts)).repeat(image_counts).tolist()
        photos = list(islice(cycle(self.validation_photos), len(labels)))
        return self.loader(photos, self.rows, labels)

    def loader(
        self, photos: Sequence[Photo], rows: Mapping[str, int], labels: Sequence[int] | None = None
    ) -> ImageLoader:
        """Return a loader of `photos`, by default with their classes as labels.

        `rows` gives each file's row in the pixel store.
        """
        store = open_store(framing_of(self.settings))
        images = image_set(photos, self.catalog.classes, store, rows)
        if labels is not None:
            images = replace(images, labels=np.array(labels, np.int64))
        backbone = self.initial_backbone
        normalise = Normalise(backbone.mean, backbone.std, self.training.engine.memory_format)
        return ImageLoader(images, normalise, self.device)

    @cached_property
    def budget(self) -> Budget:
        settings = self.settings
        total = settings.memory_total
        if settings.memory_mb:
            new_method = partial(
                self.method_type, self.method_settings, self.initial_backbone, Budget()
            )
            total = exemplars_within(settings.memory_mb, new_method, self.tasks, settings)
        selection = selection_for(settings.exemplars, self.initial_backbone, self.device)
        return Budget(settings.memory_per_class, total, selection)

    @property
    def tasks(self) -> list[Task]:
        """All of the run's tasks as they are planned, without an update's revision."""
        numbers = range(len(self.catalog.increments))
        return [replace(self.task(number), revision=None) for number in numbers]

    @property
    def training(self) -> TrainingSetup:
        settings = self.settings
        return TrainingSetup(
            batch_size=settings.batch_size,
            lr=settings.lr,
            epoch_scale=settings.epoch_scale,
            augment=settings.augment,
            engine=engine_for(settings, self.device),
        )

    @property
    def has_depths(self) -> bool:
        """Whether the extractor also gives the features from all depths, for the novelty score.

        A frozen backbone's always does, since it is exported once and reused by later updates.
        """
        return self.settings.unknown or issubclass(self.method_type, FrozenBackboneMethod)

    def new_method(self) -> Method:
        """Return a method that has learned nothing, with the run's initial weights."""
        budget = self.budget  # first, since working it out may draw random numbers
        seed_initial_weights(self.settings.seed)
        return self.method_type(self.method_settings, self.initial_backbone, budget)

    def restored_method(self, checkpoint: Checkpoint) -> Method:
        """Return the method as `checkpoint` saved it, on the device."""
        method = self.new_method().to(self.device)
        method.restore(checkpoint.increments, checkpoint.image_counts, checkpoint.state)
        method.exemplars = checkpoint.exemplars
        self.training.engine.place(method, self.device)
        return method

    def is_joint(self, number: int, previous_accuracy: float | None = None) -> bool:
        return self.method_type.always_joint or super().is_joint(number, previous_accuracy)

    def task(self, number: int, is_joint: bool | None = None) -> Task:
        """Return task `number`. Pass `is_joint` if a fall in accuracy has made it joint."""
        labels = self.method_labels_brought_by(number)
        old_classes = 0 if is_joint or self.is_joint(number) else labels.start
        is_last = number == len(self.catalog.increments) - 1
        revision = self.revision if is_last else None
        return Task(old_classes, self.image_counts[: labels.stop], revision)


def set_up(settings: ExperimentSettings, device: torch.device) -> ExperimentSetup:
    """Check and prepare a new experiment. The slow decoding of its photos comes last."""
    method_type = find_method(settings.method)
    method_settings = method_settings_for(method_type, settings)

    settings, catalog = list_photos(settings)
    if method_type.keeps_exemplars:
        check_memory(settings, len(catalog.method_labels))
    if not method_type.trains_backbone or settings.method in PRETRAINED_METHODS:
        warn_unless_pretrained(settings)

    # The run records the resolved values, so that a resume does not depend on later defaults.
    settings = with_precision(settings, device)
    resolved = {"method_settings": method_settings.model_dump(mode="json")}
    settings = settings.model_copy(update=resolved)

    undecoded = ExperimentSetup(
        settings=settings,
        catalog=catalog,
        rows={},
        device=device,
        method_type=method_type,
        method_settings=method_settings,
        initial_backbone=initial_backbone(settings),
    )
    undecoded.new_method()  # raises if it cannot use the backbone, or does not fit --memory-mb
    return replace(undecoded, **vars(decode_inputs(settings, catalog)))


def stored_setup(initial_weights: Path, inputs: Inputs, device: torch.device) -> ExperimentSetup:
    """Return the setup of a stored run, which began with the backbone in `initial_weights`."""
    method_type = find_method(inputs.settings.method)
    return ExperimentSetup(
        **{field.name: getattr(inputs, field.name) for field in fields(Inputs)},
        device=device,
        method_type=method_type,
        method_settings=method_type.Settings.with_changes(inputs.settings.method_settings),
        initial_backbone=initial_backbone(inputs.settings, initial_weights),
    )


def initial_backbone(settings: Settings, stored_weights: Path | None = None) -> Backbone:
    """Return the backbone that a stored run began with, or else a new run's."""
    if stored_weights:
        weights, description = load_tensors(stored_weights)
        return rebuild_backbone(settings, weights, description)
    seed_initial_weights(settings.seed)
    return build_backbone(
        settings.backbone, settings.pretrained, settings.image_size, settings.resnet18_weights
    )


def seed_initial_weights(seed: int) -> None:
    _seed_torch(seed, stream=0)


def seed_task(seed: int, task: int) -> None:
    """Give each task its own random stream, so that a resumed run draws the same numbers."""
    _seed_torch(seed, stream=task + 1)


def _seed_torch(seed: int, stream: int) -> None:
    (torch_seed,) = np.random.SeedSequence([seed, stream]).generate_state(1)
    torch.manual_seed(int(torch_seed))
