"""The `recil baseline` command."""

import os
from typing import Any

from recil.cli.parsing import command, options_of
from recil.config.resolve import resolve_options
from recil.config.settings import BaselineSettings


@command(*options_of(BaselineSettings), example="recil baseline --meter http://PLUG_ADDRESS")
def baseline(**options: Any) -> None:
    """Measure the idle power, and store it for this host and meter for 24 hours."""
    settings = resolve_options(BaselineSettings, options)
    from recil.energy.metering import measure_idle_power
    from recil.training.device import choose_device, gpu_of

    idle = measure_idle_power(settings, gpu_of(choose_device(settings.device)))
    print(f"For 24 hours it serves runs whose --baseline-seconds is up to {idle.seconds:g}.")
    if "MLFLOW_RUN_ID" in os.environ:
        from recil.publishing.baseline import publish_baseline

        publish_baseline(idle)
