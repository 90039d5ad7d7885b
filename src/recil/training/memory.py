"""Counts a method's memory in bytes, and turns `--memory-mb` into a number of exemplars."""

from collections.abc import Callable, Sequence

from recil.config.settings import ExperimentSettings
from recil.errors import InputError
from recil.learning.method import Method
from recil.learning.task import Task


def held_bytes(method: Method) -> int:
    """Return the size of the network and of all else that the method keeps between tasks."""
    unique = {id(tensor): tensor for tensor in method.lasting_tensors().values()}
    return sum(tensor.nbytes for tensor in unique.values())


def photo_bytes(settings: ExperimentSettings) -> int:
    """Return the size of an exemplar: its pixels, a byte for each colour."""
    return 3 * settings.image_size**2


def exemplars_within(
    memory_mb: float,
    new_method: Callable[[], Method],
    tasks: Sequence[Task],
    settings: ExperimentSettings,
) -> int:
    """Return how many exemplars fit beside the method at its largest, as in MEMO's comparison."""
    largest_bytes = 0
    method = new_method()
    for task in tasks:
        if task.is_joint:
            method = new_method()
        if task.new_classes:
            method.grow(task)
        largest_bytes = max(largest_bytes, held_bytes(method))

    classes = tasks[-1].classes
    exemplar_bytes = photo_bytes(settings) + method.bytes_beside_exemplar(classes)
    least_bytes = largest_bytes + method.keeps_exemplars * classes * exemplar_bytes
    if least_bytes > memory_mb * 1e6:
        with_exemplars = ", with one exemplar of each class" if method.keeps_exemplars else ""
        raise InputError(
            f"{settings.method} needs {least_bytes / 1e6:,.2f} MB{with_exemplars}, "
            f"and --memory-mb is {memory_mb:g}.",
            "Start with a higher one or a smaller --backbone, or shrink a method that grows "
            "with a --joint-update.",
        )
    return int((memory_mb * 1e6 - largest_bytes) // exemplar_bytes)
