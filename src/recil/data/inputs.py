"""Gathers and checks a run's photos, before any time or energy is spent on them."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from recil.config.schedules import JointUpdates
from recil.config.settings import ExperimentSettings, Settings
from recil.data.catalog import AnySettings, Catalog
from recil.data.held_out import HeldOut, load_held_out, read_held_out
from recil.data.ingestion import ingest
from recil.data.listing import build_catalog
from recil.data.photo import Photo
from recil.data.source_lookup import fetch_data
from recil.errors import InputError, list_some
from recil.logs import log
from recil.models.onnx_runner import UNKNOWN, UNSURE

if TYPE_CHECKING:  # `recil.learning` imports torch
    from recil.learning.task import Revision


@dataclass(frozen=True)
class Inputs:
    """The settings and the decoded photos of a run's tasks."""

    settings: Settings
    catalog: Catalog
    rows: Mapping[str, int]  # the row in the pixel store of each photo file that is present
    test: HeldOut | None = None
    threshold_photos: HeldOut | None = None
    joint_tasks: Collection[int] = ()  # in an update, these stand in for the run's rule
    revision: "Revision | None" = None  # of the last task, in an update

    @cached_property
    def validation_photos(self) -> list[Photo]:
        """Those that are held out, are still there, and show a class that is not retired."""
        present = [photo for photo in self.catalog.val if photo.file in self.rows]
        return [photo for photo in present if photo.class_name not in self.catalog.retired]

    @cached_property
    def image_counts(self) -> tuple[int, ...]:
        """The number of training photos under each of the catalog's `method_labels`."""
        counts = Counter(self.catalog.method_labels_of(self.catalog.train))
        return tuple(counts[label] for label in range(len(self.catalog.method_labels)))

    def method_labels_brought_by(self, number: int) -> range:
        """Return the indices of the catalog's `method_labels` that are new in a task."""
        tasks = [label.task for label in self.catalog.method_labels]
        return range(bisect_left(tasks, number), bisect_right(tasks, number))

    def method_labels_by_class(self, number: int) -> list[list[int]]:
        """Return the method's labels so far, for each class that the model of a task answers."""
        by_class = defaultdict(list)
        for index, label in enumerate(self.catalog.method_labels):
            if label.task <= number:
                by_class[label.class_name].append(index)
        return [by_class[name] for name in self.answered_classes(number)]

    def labels_brought_by(self, number: int) -> range:
        """Return the labels of the classes that are new in a task."""
        increments = self.catalog.increments
        return range(sum(increments[:number]), sum(increments[: number + 1]))

    def answered_labels(self, number: int) -> list[int]:
        """Return the labels that the model of a task answers: all so far, but retired ones."""
        return self.catalog.answered_labels(self.labels_brought_by(number).stop)

    def classes_brought_by(self, number: int) -> list[str]:
        return [self.catalog.classes[label] for label in self.labels_brought_by(number)]

    def answered_classes(self, number: int) -> list[str]:
        """Return the classes that the model of a task answers, in the order of its logits."""
        return [self.catalog.classes[label] for label in self.answered_labels(number)]

    def is_joint(self, number: int, previous_accuracy: float | None = None) -> bool:
        """Return whether a task trains on all photos. The accuracy decides a `below:N` rule."""
        if self.joint_tasks:
            return number in self.joint_tasks
        return JointUpdates.parse(self.settings.joint_update).is_due(number, previous_accuracy)


AnyInputs = TypeVar("AnyInputs", bound=Inputs)


def list_photos(settings: AnySettings) -> tuple[AnySettings, Catalog]:
    """Return a new run's checked catalog, and the settings with what the photos decide."""
    fetch_data(settings.data, settings)
    catalog = build_catalog(settings)
    settings = catalog.with_bit_depth(settings)
    for note in catalog.notes:
        log.info(note)

    check_joint_updates(settings, len(catalog.increments))
    check_reserved_class_names(settings, catalog)
    for folder in (settings.test, settings.threshold_photos):
        if folder:
            read_held_out(Path(folder), settings, catalog)  # refuses a bad one before any decoding
    return settings, catalog


def decode_inputs(settings: Settings, catalog: Catalog) -> Inputs:
    """Decode a new run's photos, with its test and threshold photos, and log any warnings."""
    catalog, rows = ingest(catalog, settings)
    for warning in catalog.warnings:
        log.warning(warning)
    return with_test_photos(Inputs(settings, catalog, rows))


def warn_unless_pretrained(settings: Settings) -> None:
    if not settings.pretrained:
        log.warning(
            f"{settings.method} relies on a pretrained backbone, and {settings.backbone} has "
            "random weights. For a usable model, choose a pretrained --backbone, and leave out "
            "--profile quick."
        )


def with_test_photos(inputs: AnyInputs) -> AnyInputs:
    """Return the inputs with the photos of --test and --threshold-photos, as they are now."""
    settings = inputs.settings
    test = None
    if settings.test:
        test = load_held_out("test", settings, inputs.catalog, inputs.rows)
        for warning in test.warnings:
            log.warning(warning)

    threshold_photos = None
    if (settings.unknown or settings.error_target) and settings.threshold_photos:
        threshold_photos = load_held_out("threshold_photos", settings, inputs.catalog, inputs.rows)
        if seen := list(threshold_photos.seen):
            log.warning(f"threshold photos that occur in training are left out: {list_some(seen)}")
    return replace(inputs, test=test, threshold_photos=threshold_photos)


def check_reserved_class_names(settings: Settings, catalog: Catalog) -> None:
    """Refuse a class whose name is one of the model's answers for doubt."""
    if settings.unknown and UNKNOWN in catalog.active_classes:
        raise InputError(
            f"A class is called `{UNKNOWN}`, which is the answer for a part that was not learned.",
            "Rename its folder, or move it out of the data. Or give --unknown false.",
        )
    if UNSURE in catalog.active_classes:
        raise InputError(
            f"A class is called `{UNSURE}`, which is the answer for a photo that needs a person.",
            "Rename its folder, or move it out of the data.",
        )


def check_joint_updates(settings: Settings, task_count: int) -> None:
    """Refuse a joint update after the last task."""
    last_update = max(JointUpdates.parse(settings.joint_update).tasks, default=0)
    if last_update < task_count:
        return
    cause = f"joint update at task {last_update}: the tasks are numbered 0 to {task_count - 1}"
    if not settings.truncate:
        raise InputError(f"There can be no {cause}.", "Give --joint-update one of those, or none.")
    log.warning(f"there will be no {cause}")


def check_memory(
    settings: ExperimentSettings, class_count: int, remedy: str = "Raise --memory-total to"
) -> None:
    """Refuse an exemplar budget that would otherwise fail only at a late task."""
    if settings.memory_total and settings.memory_total < class_count:
        raise InputError(
            f"{settings.memory_total} exemplars are not one for each of {class_count} classes.",
            f"{remedy} {class_count} or more.",
        )
