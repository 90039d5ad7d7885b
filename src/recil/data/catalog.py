"""The classes that a run learns, and their training and validation photos."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from recil.config.settings import Settings
from recil.data.decoding import FULL_DEPTH
from recil.data.photo import Photo, by_class, views_of_items
from recil.data.source import Source
from recil.errors import InputError, list_some

AnySettings = TypeVar("AnySettings", bound=Settings)


class MethodLabel(NamedTuple):
    """What a method takes for one class: a class, or a class in one context."""

    class_name: str
    context: str | None
    task: int  # the number of the task that brings it


@dataclass(frozen=True)
class Catalog:
    """A run's classes, its tasks, and its photos with their split."""

    source: Source
    classes: list[str]  # in the order of arrival: a class's label is its index
    increments: list[int]  # the number of new classes in each task
    train: list[Photo]
    val: list[Photo]
    notes: list[str] = field(default_factory=list)  # what was found, for the user to check
    warnings: list[str] = field(default_factory=list)  # what was left out, or looks wrong
    doubts: dict[str, list[str]] = field(default_factory=dict)  # flag -> the classes it affects
    # The classes whose validation photos are from the session of their training photos.
    one_session: list[str] = field(default_factory=list)
    # Each retired class, with the digests of the photos that its folder had when it was retired.
    retired: dict[str, list[str]] = field(default_factory=dict)
    former_names: dict[str, str] = field(default_factory=dict)  # -> the class's name today
    is_from_table: bool = False  # whether a table gave the classes, and not the folders
    is_cross_validated: bool = False  # it then has no validation photos
    bit_depth: int = FULL_DEPTH  # what `--bit-depth auto` has found
    # The context that each task brings, in a domain-incremental run.
    contexts: list[str] = field(default_factory=list)

    @cached_property
    def method_labels(self) -> list[MethodLabel]:
        """A method's labels, in order. It learns a class anew in each context that a task brings.

        Every class-incremental method thus runs unchanged, and a class gets its labels' top logit.
        """
        if not self.contexts:
            tasks = [task for task, count in enumerate(self.increments) for _ in range(count)]
            return [
                MethodLabel(name, None, task)
                for name, task in zip(self.classes, tasks, strict=True)
            ]
        present = {(photo.class_name, photo.context) for photo in self.train}
        return [
            MethodLabel(name, context, task)
            for task, context in enumerate(self.contexts)
            for name in self.classes
            if (name, context) in present
        ]

    def method_labels_of(self, photos: list[Photo]) -> list[int]:
        """Return each photo's index in `method_labels`, or -1 if no task brings it."""
        indices = {
            (label.class_name, label.context): index
            for index, label in enumerate(self.method_labels)
        }
        contexts = [photo.context if self.contexts else None for photo in photos]
        return [
            indices.get((photo.class_name, context), -1)
            for photo, context in zip(photos, contexts, strict=True)
        ]

    @property
    def photos(self) -> list[Photo]:
        return self.train + self.val

    @property
    def active_classes(self) -> list[str]:
        """The classes that are not retired."""
        return [name for name in self.classes if name not in self.retired]

    @property
    def incomplete(self) -> list[str]:
        """The classes that lack the photos to be both learned and validated."""
        train = by_class(self.train)
        if self.is_cross_validated:
            return [name for name in self.classes if len(views_of_items(train[name])) < 2]
        val = by_class(self.val)
        return [name for name in self.classes if not (train[name] and val[name])]

    def current_name(self, name: str) -> str:
        """Return a class's name after any renaming."""
        return self.former_names.get(name, name)

    def with_bit_depth(self, settings: AnySettings) -> AnySettings:
        """Resolve `--bit-depth auto`, so that the run records its depth and keeps it."""
        if settings.bit_depth != "auto":
            return settings
        return settings.model_copy(update={"bit_depth": self.bit_depth})

    def answered_labels(self, class_count: int) -> list[int]:
        """Return the labels, of the first `class_count`, whose classes are not retired."""
        return [label for label in range(class_count) if self.classes[label] not in self.retired]

    def require_every_class(self, train_context: str | None, val_context: str | None) -> None:
        """Raise `InputError` if a class is incomplete. The contexts are named in its message."""
        incomplete = self.incomplete
        if not incomplete:
            return
        if self.is_cross_validated:
            faults = [f"These classes lack two photos or items: {list_some(incomplete, most=20)}."]
        else:
            faults = self._missing_from(self.train, "training", train_context)
            faults += self._missing_from(self.val, "validation", val_context)
        raise InputError(
            " ".join(faults),
            "Add photos of them, move their folders out of the data, "
            "or name the other classes in a file for --class-order.",
        )

    def _missing_from(self, photos: list[Photo], purpose: str, context: str | None) -> list[str]:
        present = {photo.class_name for photo in photos}
        missing = [name for name in self.classes if name not in present]
        if not missing:
            return []
        where = f" in the context '{context}'" if context else ""
        return [f"These classes have no {purpose} photo{where}: {list_some(missing, most=20)}."]
