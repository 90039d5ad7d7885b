"""Forecasts the closed form's tasks, from the times of a few passes and of one solve."""

import numpy as np

from recil.classifier.features import DISTURBED_PHOTOS, Features
from recil.classifier.fit import Examples
from recil.data.inputs import Inputs
from recil.host import in_parallel, peak_memory_bytes, usable_cores
from recil.models.discriminant import Floats
from recil.runs.forecast import Stopwatch, TaskForecast

_TIMED_PHOTOS = 16


def forecast_closed_form(
    inputs: Inputs, features: Features, first: int, searches: bool, stopwatch: Stopwatch
) -> list[TaskForecast]:
    catalog, views = inputs.catalog, features.recipe.views
    images, forecasts = features.images(features.some_pixels(catalog.photos, _TIMED_PHOTOS)), []

    def passes_in_parallel() -> list[Floats]:
        return [*in_parallel(lambda one: features.graph(one[None])[0], images, usable_cores())]

    each_s, rows = (
        stopwatch.repeatedly(passes_in_parallel) / len(images),
        np.stack(passes_in_parallel()),
    )
    trial = Examples(rows, np.arange(len(rows)) % 2, 2, features.learned.part_widths, 0.1)
    solving_s, counted = stopwatch.once(lambda: trial.fit.head), set(features.learned.plain)
    held_out = [*inputs.validation_photos, *(inputs.test.photos if inputs.test else ())]
    width = rows.shape[2]
    model_bytes = len(features.graph.content) + 4 * width**2 * inputs.settings.unknown
    for number in range(first, len(catalog.increments)):
        classes = set(catalog.classes[: inputs.labels_brought_by(number).stop])
        train, scored = (
            {one.digest for one in photos if one.class_name in classes}
            for photos in (catalog.train, held_out)
        )
        copies = len(features.recipe.ignored) * min(len(train), DISTURBED_PHOTOS)
        passes = len(train - counted) * (views + copies / len(train))
        solves = 1
        if searches and number == first:  # at most: the closer look has passes of its own
            passes, solves = 2.5 * passes, 30
        features_bytes = 4 * width * (len(train) * views + copies)
        kept = min(number + 1, inputs.settings.keep_models + 1)
        forecasts.append(
            TaskForecast(
                task=number,
                is_joint=inputs.is_joint(number),
                classes=len(classes),
                train_s=passes * each_s + solves * solving_s,
                overhead_s=len(scored - counted) * each_s + 10 * solving_s,
                memory_bytes=peak_memory_bytes() + 3 * features_bytes + 4 * model_bytes,
                disk_bytes=(4 + kept) * model_bytes + kept * features_bytes,
            )
        )
        counted |= train | scored
    return forecasts
