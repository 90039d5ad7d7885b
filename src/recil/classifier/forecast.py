"""Forecasts the classifier's tasks, from the times of a few passes and of one solve."""

from collections.abc import Collection, Sequence

import numpy as np

from recil.classifier.embedder import Embedder
from recil.classifier.features import DISTURBED_PHOTOS
from recil.classifier.fit import TrainingExamples
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.host import in_parallel, peak_memory_bytes, usable_cores
from recil.models.discriminant import Floats
from recil.runs.forecast import Stopwatch, TaskForecast

_TIMED_PHOTOS = 16
_FLOAT_BYTES = 4
_SOLVES_TO_VALIDATE = 10
# The most that a search for a recipe takes. The pooling "closer" has passes of its own.
_SEARCH_PASS_FACTOR = 2.5
_SEARCH_SOLVES = 30


def forecast_classifier(
    inputs: Inputs, embedder: Embedder, first: int, searches: bool, stopwatch: Stopwatch
) -> list[TaskForecast]:
    """Forecast the tasks from number `first` on. If it `searches`, it does so in that task."""
    catalog = inputs.catalog
    settings = inputs.settings
    recipe = embedder.recipe
    pass_s, solve_s, width = _time_pass_and_solve(embedder, catalog.photos, stopwatch)
    model_bytes = len(embedder.graph.content)
    if settings.unknown:  # the whitening matrix of the novelty score
        model_bytes += _FLOAT_BYTES * width**2
    held_out = list(inputs.validation_photos)
    if inputs.test:
        held_out += inputs.test.photos

    forecasts = []
    embedded = set(embedder.learned.plain)
    for number in range(first, len(catalog.increments)):
        classes = set(catalog.classes[: inputs.labels_brought_by(number).stop])
        trained = _digests(catalog.train, classes)
        scored = _digests(held_out, classes)
        copies = len(recipe.ignored) * min(len(trained), DISTURBED_PHOTOS)
        passes = len(trained - embedded) * (recipe.views + copies / len(trained))
        solves = 1
        if searches and number == first:
            passes *= _SEARCH_PASS_FACTOR
            solves = _SEARCH_SOLVES

        features_bytes = _FLOAT_BYTES * width * (len(trained) * recipe.views + copies)
        kept_tasks = min(number + 1, settings.keep_models + 1)
        forecast = TaskForecast(
            task=number,
            is_joint=inputs.is_joint(number),
            classes=len(classes),
            train_s=passes * pass_s + solves * solve_s,
            overhead_s=len(scored - embedded) * pass_s + _SOLVES_TO_VALIDATE * solve_s,
            memory_bytes=peak_memory_bytes() + 3 * features_bytes + 4 * model_bytes,
            disk_bytes=(4 + kept_tasks) * model_bytes + kept_tasks * features_bytes,
        )
        forecasts.append(forecast)
        embedded |= trained | scored
    return forecasts


def _time_pass_and_solve(
    embedder: Embedder, photos: Sequence[Photo], stopwatch: Stopwatch
) -> tuple[float, float, int]:
    """Return the seconds for one photo's pass and for one solve, and the features' width."""
    images = embedder.normalise(embedder.sample_pixels(photos, _TIMED_PHOTOS))

    def embed(image: Floats) -> Floats:
        return embedder.graph(image[None])[0]

    def embed_all() -> list[Floats]:
        return list(in_parallel(embed, images, usable_cores()))

    pass_s = stopwatch.repeatedly(embed_all) / len(images)
    features = np.stack(embed_all())
    examples = TrainingExamples(
        features=features,
        labels=np.arange(len(features)) % 2,
        classes=2,
        part_widths=embedder.learned.part_widths,
        shrinkage=0.1,
    )
    solve_s = stopwatch.once(lambda: examples.fit.head)
    return pass_s, solve_s, features.shape[2]


def _digests(photos: Sequence[Photo], classes: Collection[str]) -> set[str | None]:
    return {photo.digest for photo in photos if photo.class_name in classes}
