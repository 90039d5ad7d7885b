"""Forecasts the classifier's tasks from their sizes, and refuses one that cannot fit."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from recil.classifier.embedder import Embedder
from recil.classifier.features import PartWidths
from recil.classifier.recipe import Recipe
from recil.data.catalog import Catalog
from recil.data.disturbances import Pixels
from recil.data.folds import FOLDS
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.errors import InputError
from recil.host import in_parallel, memory_limit_bytes, usable_cores
from recil.models.discriminant import analysis_flops
from recil.models.rows import Floats
from recil.runs.forecast import Stopwatch, TaskForecast

_TIMED_PHOTOS = 16
_MATRIX_SIDE = 1000
_FLOAT_BYTES = 4

# These were measured on catalogues of 200 to 10,000 classes.
_LIBRARY_BYTES = 350e6
_RECORD_BYTES_PER_PHOTO = 5000
_FILE_BYTES_PER_PHOTO = 400  # in the split, the answers and the record
# A photo's bookkeeping, and a task's export and upload, take as long as so many FLOPs in fp64.
_BOOKKEEPING_FLOPS_PER_PHOTO = 5e7
_BOOKKEEPING_FLOPS = 3e11
_PASSES_OVER_ALL_CLASSES = 4  # for novelty, the answers and two tests for misfiles


class _TaskSize(NamedTuple):
    photos: int  # to learn
    held_out: int
    classes: int
    views: int
    widths: Sequence[int]  # of each network
    is_cross_validated: bool

    @property
    def feature_bytes(self) -> int:
        return _FLOAT_BYTES * sum(self.widths) * self.photos * self.views

    @property
    def head_bytes(self) -> int:
        return _FLOAT_BYTES * sum(width * (width + self.classes) for width in self.widths)

    @property
    def memory_bytes(self) -> float:
        """The features are held twice, and a head once for each fold and a few times to solve."""
        held_out_bytes = _FLOAT_BYTES * sum(self.widths) * self.held_out
        records_bytes = _RECORD_BYTES_PER_PHOTO * (self.photos + self.held_out)
        heads = 10 + FOLDS * self.is_cross_validated
        arrays_bytes = 2 * self.feature_bytes + 3 * held_out_bytes + heads * self.head_bytes
        return _LIBRARY_BYTES + records_bytes + arrays_bytes

    @property
    def fitting_flops(self) -> int:
        rows = self.photos * self.views
        return sum(analysis_flops(rows, self.classes, width) for width in self.widths) // 2

    @property
    def validation_flops(self) -> float:
        """In fp64, of which one takes as long as two in fp32."""
        photos = self.photos + self.held_out
        scoring = photos * sum(self.widths) * (self.classes * _PASSES_OVER_ALL_CLASSES)
        refits = 3 * self.fitting_flops * self.is_cross_validated
        return scoring + refits + _BOOKKEEPING_FLOPS + _BOOKKEEPING_FLOPS_PER_PHOTO * photos


def require_memory(catalog: Catalog, recipe: Recipe, part_widths: PartWidths) -> None:
    """Raise `InputError` if learning all of the catalog would need more memory than there is."""
    size = _TaskSize(
        photos=len(catalog.train),
        held_out=len(catalog.val),
        classes=len(catalog.classes),
        views=recipe.views,
        widths=[sum(widths) for widths in part_widths],
        is_cross_validated=catalog.is_cross_validated,
    )
    if size.memory_bytes > memory_limit_bytes():
        raise InputError(
            f"Learning {size.photos:,} photos of {size.classes:,} classes takes about "
            f"{size.memory_bytes / 1e9:.1f} GB of memory, and there are "
            f"{memory_limit_bytes() / 1e9:.1f} GB.",
            "Use a larger machine, fewer photos or views of them, or --effort low.",
        )


def forecast_classifier(
    inputs: Inputs, embedder: Embedder, first: int, stopwatch: Stopwatch
) -> list[TaskForecast]:
    """Forecast the tasks from number `first` on."""
    catalog = inputs.catalog
    recipe = embedder.recipe
    pass_s = _seconds_per_pass(embedder, catalog.photos, stopwatch)
    flop_s = _seconds_per_flop(stopwatch)
    networks_bytes = len(embedder.graph.content)
    held_out = list(inputs.validation_photos)
    if inputs.test:
        held_out += inputs.test.photos

    forecasts = []
    embedded = set(embedder.learned.plain)
    for number in range(first, len(catalog.increments)):
        classes = set(catalog.classes[: inputs.labels_brought_by(number).stop])
        trained = _digests(catalog.train, classes)
        scored = _digests(held_out, classes)
        size = _TaskSize(
            photos=len(trained),
            held_out=len(scored),
            classes=len(classes),
            views=recipe.views,
            widths=[sum(widths) for widths in embedder.learned.part_widths],
            is_cross_validated=catalog.is_cross_validated,
        )
        copies = len(recipe.ignored) * min(len(trained), recipe.disturbed_photos)
        passes = len(trained - embedded) * (recipe.views + copies / len(trained))

        # A task's files have its heads in half precision, and `model.onnx` has those again.
        kept_tasks = min(number + 1, inputs.settings.keep_models + 1)
        task_bytes = size.head_bytes / 2 + _FILE_BYTES_PER_PHOTO * (size.photos + size.held_out)
        forecast = TaskForecast(
            task=number,
            is_joint=inputs.is_joint(number),
            classes=len(classes),
            train_s=passes * pass_s + size.fitting_flops * flop_s,
            overhead_s=len(scored - embedded) * pass_s + size.validation_flops * flop_s,
            memory_bytes=size.memory_bytes + 4 * networks_bytes,
            disk_bytes=4 * networks_bytes + size.feature_bytes + (2 + kept_tasks) * task_bytes,
        )
        forecasts.append(forecast)
        embedded |= trained | scored
    return forecasts


def _seconds_per_pass(embedder: Embedder, photos: Sequence[Photo], stopwatch: Stopwatch) -> float:
    pixels = embedder.sample_pixels(photos, _TIMED_PHOTOS)

    def embed(photo: Pixels) -> Floats:
        return embedder.features_of(photo[None])

    def embed_all() -> list[Floats]:
        return list(in_parallel(embed, pixels, usable_cores()))

    return stopwatch.repeatedly(embed_all) / len(pixels)


def _seconds_per_flop(stopwatch: Stopwatch) -> float:
    matrix = np.ones((_MATRIX_SIDE, _MATRIX_SIDE))
    other = matrix.copy()
    with threadpool_limits(1, "blas"):  # as in a task
        return stopwatch.repeatedly(lambda: matrix @ other, share=0) / (2 * _MATRIX_SIDE**3)


def _digests(photos: Sequence[Photo], classes: Collection[str]) -> set[str | None]:
    return {photo.digest for photo in photos if photo.class_name in classes}
