"""What a method is told about a task: counts of classes and images, but no images."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """The class and image counts of one task.

    Labels run from 0, old classes first. Task 0 and a joint update have no old classes.
    """

    old_classes: int
    image_counts: tuple[int, ...]  # training images of each class so far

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
