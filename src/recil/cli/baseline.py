"""Measure the idle power, and store it for this host and meter for 24 hours."""

import os
from argparse import ArgumentParser, Namespace

from recil.cli.options import add_settings
from recil.config.resolve import resolve_options
from recil.config.settings import BaselineSettings
from recil.errors import InputError


def declare(parser: ArgumentParser) -> None:
    add_settings(parser, BaselineSettings)


def execute(arguments: Namespace) -> int:
    settings = resolve_options(BaselineSettings, vars(arguments))

    from recil.energy.recorder import recording
    from recil.pipeline.metering import CLOSE_PROGRAMS, opened_meter, take_baseline
    from recil.training.device import choose_device

    with opened_meter(settings.meter, choose_device(settings.device), "a baseline") as meter:
        if meter is None:
            raise InputError("A baseline needs a meter.", "Give --meter another value than none.")
        print(CLOSE_PROGRAMS)
        with recording(meter) as recorder:
            baseline = take_baseline(recorder, settings.baseline_seconds)
    print(f"For 24 hours it serves runs whose --baseline-seconds is up to {baseline.seconds:g}.")

    if "MLFLOW_RUN_ID" in os.environ:
        from recil.tracking.baseline import publish_baseline

        publish_baseline(baseline)
    return 0
