"""What a method is told about a task: counts of classes and images, but no images."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Revision:
    """An update's changes to the old classes, which are learned before its new classes.

    A class's images are its earlier ones without the removed ones, followed by the added ones.
    """

    earlier_counts: tuple[int, ...]  # the training images that each old class had
    added: Mapping[int, int]  # by label: how many images it gains
    removed: Mapping[int, tuple[int, ...]]  # by label: the places among its earlier images
    retired: frozenset[int] = frozenset()  # the labels that are not answered after this task

    @property
    def changes_images(self) -> bool:
        return bool(self.added or self.removed)

    def places_kept(self, label: int) -> list[int]:
        """Return the places, among a class's earlier images, of those that it keeps."""
        removed = set(self.removed.get(label, ()))
        return [place for place in range(self.earlier_counts[label]) if place not in removed]


@dataclass(frozen=True)
class Task:
    """The class and image counts of one task.

    Labels run from 0, old classes first. Task 0 and a joint update have no old classes.
    """

    old_classes: int
    image_counts: tuple[int, ...]  # training images of each class so far
    revision: Revision | None = None

    @property
    def classes(self) -> int:
        """The number of classes so far, old and new."""
        return len(self.image_counts)

    @property
    def new_classes(self) -> int:
        return self.classes - self.old_classes

    @property
    def new_labels(self) -> range:
        return range(self.old_classes, self.classes)

    @property
    def new_image_counts(self) -> tuple[int, ...]:
        return self.image_counts[self.old_classes :]

    @property
    def is_joint(self) -> bool:
        """Whether the task trains on all data so far, as task 0 and a joint update do."""
        return self.old_classes == 0
