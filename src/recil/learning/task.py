"""What a method is told about a task: counts of classes and images, but no images."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Revision:
    """An update's changes to the old classes, which are learned before its new classes.

    Afterwards, a class's images are its earlier ones without the removed ones, followed by the
    added ones.

    Attributes:
        earlier_counts: The number of training images that each old class had.
        added: By label, how many images the class gains.
        removed: By label, the indices of the removed images among the class's earlier ones.
        retired: The labels that are no longer predicted after this task.
    """

    earlier_counts: tuple[int, ...]
    added: Mapping[int, int]
    removed: Mapping[int, tuple[int, ...]]
    retired: frozenset[int] = frozenset()

    @property
    def changes_images(self) -> bool:
        """Whether any class gains or loses an image."""
        return bool(self.added or self.removed)

    def places_kept(self, label: int) -> list[int]:
        """Return the indices, among the earlier images of class `label`, of those that it keeps."""
        removed = set(self.removed.get(label, ()))
        return [index for index in range(self.earlier_counts[label]) if index not in removed]


@dataclass(frozen=True)
class Task:
    """The class and image counts of one task. Labels run from 0, old classes first.

    Attributes:
        old_classes: How many classes the method has learned before. It is 0 in task 0 and in a
            joint update.
        image_counts: The number of training images of each class so far, by label.
        revision: The changes to the old classes, if the task is an update.
    """

    old_classes: int
    image_counts: tuple[int, ...]
    revision: Revision | None = None

    @property
    def classes(self) -> int:
        """The number of classes so far, old and new."""
        return len(self.image_counts)

    @property
    def new_classes(self) -> int:
        """The number of classes that this task adds."""
        return self.classes - self.old_classes

    @property
    def new_labels(self) -> range:
        """The labels of the new classes."""
        return range(self.old_classes, self.classes)

    @property
    def new_image_counts(self) -> tuple[int, ...]:
        """The number of training images of each new class."""
        return self.image_counts[self.old_classes :]

    @property
    def is_joint(self) -> bool:
        """Whether the task trains on all data so far, as task 0 and a joint update do."""
        return self.old_classes == 0
