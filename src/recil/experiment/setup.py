"""Gathers and checks everything that a run needs, before any time or energy is spent on it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from recil.config.joint_updates import JointUpdates
from recil.config.presets import BUILT_IN_METHODS, FROZEN_BACKBONE_METHODS
from recil.config.settings import Settings
from recil.data.catalog import Catalog, build_catalog
from recil.data.framing import framing_of
from recil.data.held_out import HeldOut, load_held_out, read_held_out
from recil.data.image_set import image_set
from recil.data.ingestion import ingest
from recil.data.invar100 import fetch_data
from recil.data.photo import Photo
from recil.data.pixel_store import open_store
from recil.experiment.method_lookup import find_method, method_settings_for, source_sha256
from recil.learning.exemplars import Budget
from recil.learning.method import Method, MethodSettings
from recil.learning.task import Revision, Task
from recil.models.backbone import Backbone
from recil.models.build import build_backbone
from recil.models.normalise import Normalise
from recil.models.onnx_runner import UNKNOWN
from recil.runs.checkpoint import Checkpoint
from recil.runs.claim import require_unused
from recil.support.errors import InputError, name_some
from recil.support.logs import log
from recil.training.engine import TrainingSetup, engine_for, with_precision
from recil.training.loader import ImageLoader


@dataclass(frozen=True)
class Setup:
    settings: Settings
    catalog: Catalog
    device: torch.device
    method_type: type[Method]
    method_settings: MethodSettings
    initial_backbone: Backbone
    rows: Mapping[str, int]  # each photo file's row in the pixel store
    test: HeldOut | None = None
    threshold_photos: HeldOut | None = None
    revision: Revision | None = None  # of the last task, in an update

    def loaders(self) -> tuple[ImageLoader, ImageLoader]:
        """Return the loaders of the training photos and of the validation photos."""
        return self.loader(self.catalog.train, self.rows), self.loader(self.catalog.val, self.rows)

    def loader(self, photos: Sequence[Photo], rows: Mapping[str, int]) -> ImageLoader:
        backbone, store = self.initial_backbone, open_store(framing_of(self.settings))
        normalise = Normalise(backbone.mean, backbone.std, self.training.engine.memory_format)
        images = image_set(photos, self.catalog.classes, store, rows)
        return ImageLoader(images, normalise, self.device)

    @property
    def budget(self) -> Budget:
        return Budget(self.settings.memory_per_class, self.settings.memory_total)

    @property
    def training(self) -> TrainingSetup:
        settings = self.settings
        engine = engine_for(settings, self.device, settings.method in BUILT_IN_METHODS)
        return TrainingSetup(
            settings.batch_size, settings.lr, settings.epoch_scale, settings.augment, engine
        )

    @property
    def computing(self) -> str:
        """The device, engine and precision, as text for a message."""
        return f"{self.device}, {self.settings.engine} engine, {self.settings.precision}"

    def new_method(self) -> Method:
        """Return a method that has learned nothing, with the run's initial weights."""
        seed_initial_weights(self.settings.seed)
        return self.method_type(self.method_settings, self.initial_backbone, self.budget)

    @property
    def refits_head(self) -> bool:
        """Whether the method's head has a closed form, which any extractor's features can fill."""
        return self.settings.method in FROZEN_BACKBONE_METHODS

    @property
    def takes_steps(self) -> bool:
        """Whether the method may train by gradients."""
        return not self.refits_head or getattr(self.method_settings, "tune", False)

    @property
    def has_depths(self) -> bool:
        """Whether the extractor gives the novelty score's features. A lasting one always does."""
        return self.settings.unknown or self.refits_head

    @property
    def method_sha256(self) -> str:
        return source_sha256(self.method_type)

    def restored_method(
        self, checkpoint: Checkpoint, state: Mapping[str, torch.Tensor] | None = None
    ) -> Method:
        method = self.new_method()
        counts = self.revision.earlier_counts if self.revision else self._image_counts
        counts = tuple(checkpoint.image_counts) or counts
        method.restore(checkpoint.increments, counts, state or checkpoint.state)
        method.exemplars = checkpoint.exemplars
        self.training.engine.place(method, self.device)
        return method

    def labels_brought_by(self, number: int) -> range:
        increments = self.catalog.increments
        return range(sum(increments[:number]), sum(increments[: number + 1]))

    def task(self, number: int, previous_accuracy: float | None = None) -> Task:
        """Return task `number`. `previous_accuracy` decides whether a `below:N` rule applies."""
        updates = JointUpdates.parse(self.settings.joint_update)
        is_joint = self.method_type.always_joint or updates.is_due(number, previous_accuracy)
        labels = self.labels_brought_by(number)
        revision = self.revision if number == len(self.catalog.increments) - 1 else None
        return Task(0 if is_joint else labels.start, self._image_counts[: labels.stop], revision)

    @cached_property
    def _image_counts(self) -> tuple[int, ...]:
        counts = Counter(photo.class_name for photo in self.catalog.train)
        return tuple(counts[name] for name in self.catalog.classes)


def set_up(settings: Settings, device: torch.device) -> Setup:
    if settings.out:
        require_unused(settings.out)
    method_type = find_method(settings.method)
    method_settings = method_settings_for(method_type, settings)
    fetch_data(settings.data)
    catalog = build_catalog(settings)
    settings = catalog.settled(settings)
    for note in catalog.notes:
        log.info(note)
    check_sequence(settings, catalog, method_type.keeps_exemplars)
    check_unknown(settings, catalog)
    for folder in filter(None, (settings.test, settings.threshold_photos)):
        read_held_out(Path(folder), settings, catalog)  # refuses it before any decoding
    if not (method_type.trains_backbone or settings.pretrained):
        log.warning(
            f"{settings.method} relies on a pretrained backbone, and {settings.backbone} has "
            "random weights. For a usable model, choose a pretrained --backbone, and leave out "
            "--profile quick."
        )
    settings = with_precision(settings, device)

    seed_initial_weights(settings.seed)
    backbone = build_backbone(
        settings.backbone, settings.pretrained, settings.image_size, settings.resnet18_weights
    )
    method_type(method_settings, backbone, Budget())  # raises if the method cannot use the backbone
    catalog, rows = ingest(catalog, settings)
    for warning in catalog.warnings:
        log.warning(warning)
    setup = Setup(settings, catalog, device, method_type, method_settings, backbone, rows)
    return with_test_photos(setup)


def with_test_photos(setup: Setup) -> Setup:
    """Return the set-up with the photos of --test and --threshold-photos, as they are now."""
    settings, test, threshold_photos = setup.settings, None, None
    if settings.test:
        test = load_held_out("test", settings, setup.catalog, setup.rows)
        for warning in test.warnings:
            log.warning(warning)
    if settings.unknown and settings.threshold_photos:
        threshold_photos = load_held_out("threshold_photos", settings, setup.catalog, setup.rows)
        if seen := list(threshold_photos.seen):
            log.warning(
                f"threshold photos occur in training, so it is too strict: {name_some(seen)}"
            )
    return replace(setup, test=test, threshold_photos=threshold_photos)


def check_unknown(settings: Settings, catalog: Catalog) -> None:
    if settings.unknown and UNKNOWN in {*catalog.classes} - {*catalog.retired}:
        raise InputError(
            f"A class is called `{UNKNOWN}`, which is the answer for a part that was not learned.",
            "Rename its folder, or move it out of the data. Or give --unknown false.",
        )


def check_sequence(settings: Settings, catalog: Catalog, keeps_exemplars: bool) -> None:
    """Refuse joint updates and exemplar budgets that would otherwise fail only at a late task."""
    _check_joint_updates(settings, task_count=len(catalog.increments))
    if keeps_exemplars:
        check_memory(settings, len(catalog.classes), "Raise --memory-total to")


def _check_joint_updates(settings: Settings, task_count: int) -> None:
    last_update = max(JointUpdates.parse(settings.joint_update).tasks, default=0)
    if last_update < task_count:
        return
    cause = f"joint update at task {last_update}: the tasks are numbered 0 to {task_count - 1}"
    if not settings.truncate:
        raise InputError(f"There can be no {cause}.", "Give --joint-update one of those, or none.")
    log.warning(f"there will be no {cause}")


def check_memory(settings: Settings, class_count: int, remedy: str) -> None:
    if settings.memory_total and settings.memory_total < class_count:
        raise InputError(
            f"{settings.memory_total} exemplars are not one for each of {class_count} classes.",
            f"{remedy} {class_count} or more.",
        )


def seed_initial_weights(seed: int) -> None:
    _seed_torch(seed, 0)


def seed_task(seed: int, task: int) -> None:
    _seed_torch(seed, task + 1)


def _seed_torch(seed: int, stream: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence([seed, stream]).generate_state(1)[0]))
