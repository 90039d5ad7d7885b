"""Runs that take a second or two."""

import recil

SMALL = {
    "profile": "quick",
    "image_size": 16,
    "batch_size": 8,
    "lr": 0.02,
    "epoch_scale": 0.03,
    "memory_per_class": 3,
    "meter": "none",
    "device": "cpu",
}


def small_run(data, increments, **options):
    return recil.run("custom", **{**SMALL, "data": data, "increments": increments, **options})


def series(run, key):
    return [task.metrics.get(key) for task in run.results.tasks]
