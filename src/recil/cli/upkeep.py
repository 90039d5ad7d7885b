"""The commands that look after a machine, its meter and its stores."""

import logging
import os
import shutil
from contextlib import suppress
from typing import Annotated, Any, Literal

import click
from pydantic import Field

import recil
from recil.cli.parsing import CONFIG, RUN, Option, command, options_of, switch
from recil.config.commands import CalibrateSettings
from recil.config.declared import SettingsModel
from recil.config.resolve import resolve_options, resolve_settings
from recil.config.settings import BaselineSettings, RunRequest
from recil.config.values import any_case
from recil.errors import InputError
from recil.logs import log, result_log


@command(
    click.Argument(["experiment"], required=False),
    switch("test_gpu", "only train briefly on the GPU, and print lines for a bug report"),
    CONFIG,
    *options_of(RunRequest),
    example="recil doctor exp4 --data photos --meter http://PLUG_ADDRESS",
)
def doctor(experiment: str | None, test_gpu: bool | None, **options: Any) -> int:
    """Check the device, Docker, the meter, the store, the data and the disk.

    It checks what a run with these settings needs, and gives a remedy for each fault. EXPERIMENT
    is exp1 to exp4, or custom. The exit status is 1 if the run could not start.
    """
    settings = resolve_settings(experiment, options)
    from recil.container.launcher import describe_image
    from recil.doctor.checks import run_checks, run_gpu_checks
    from recil.reports.terminal.upkeep import print_check_results

    if test_gpu:
        log.setLevel(logging.ERROR)  # the runs' own lines would bury the findings
        result_log.setLevel(logging.ERROR)
    findings = run_gpu_checks(settings) if test_gpu else run_checks(settings, describe_image)
    return 1 if print_check_results(findings) else 0


@command(*options_of(CalibrateSettings), example="recil calibrate --meter http://PLUG_ADDRESS")
def calibrate(**options: Any) -> None:
    """Fit the energy estimate to this machine, with a borrowed plug or two wattages.

    Without options it shows what the estimate now assumes.
    """
    asked = resolve_options(CalibrateSettings, options)
    from recil.energy.calibration import calibrate

    print(f"The estimate assumes {calibrate(asked)}.")


class _PlugSettings(SettingsModel):
    kind: Annotated[Literal["shelly", "tasmota", "homeassistant", "redfish"], any_case] = Field(
        "shelly", description="the meter to imitate"
    )
    https: bool = Field(False, description="answer by HTTPS, with a certificate of its own")
    port: int = Field(8765, ge=0, le=65535, description="0 takes any free one")
    generation: int = Field(1, ge=1, le=4, description="of a Shelly; 1 is the paper's Plug S")
    idle_watts: float = Field(60, ge=1, description="power at no load")
    full_watts: float = Field(180, ge=1, description="power with all cores busy")


@command(*options_of(_PlugSettings), example="recil plug-sim --port 8765")
def plug_sim(**options: Any) -> None:
    """Serve a simulated meter on 127.0.0.1, whose power follows the CPU's load."""
    from recil.energy.simulator import SimulatedPlug

    asked = resolve_options(_PlugSettings, options)
    try:
        plug = SimulatedPlug(**asked.model_dump())
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {asked.port}: {error.strerror}.", "Choose another --port."
        ) from None
    with plug:
        name = f"Gen{asked.generation} plug" if asked.kind == "shelly" else f"{asked.kind} meter"
        print(f"A simulated {name}. Use it with --meter {plug.url}", flush=True)
        with suppress(KeyboardInterrupt):
            plug.serve_forever()


@command(
    RUN,
    Option("tracking_uri", "another store than the run's own", metavar="URI"),
    example="recil sync line1",
)
def sync(run: str, tracking_uri: str | None) -> None:
    """Upload a run's missing results to MLflow.

    RUN is a run's folder, or its MLflow run id.
    """
    recil.sync(run, tracking_uri)


@command(switch("empty", "delete them all"), example="recil cache --empty")
def cache(empty: bool | None) -> None:
    """Show the decoded photos that recil keeps, or delete them.

    A run decodes again whatever it lacks.
    """
    from recil.data.pixel_cap import empty_stores
    from recil.host import home
    from recil.reports.terminal.upkeep import print_pixel_caches
    from recil.runs.folder import CACHE

    if empty:
        empty_stores()
        shutil.rmtree(home() / CACHE, ignore_errors=True)  # the exported backbones
    print_pixel_caches()


@command(*options_of(BaselineSettings), example="recil baseline --meter http://PLUG_ADDRESS")
def baseline(**options: Any) -> None:
    """Measure the idle power, and store it for this host and meter for 24 hours."""
    settings = resolve_options(BaselineSettings, options)
    from recil.energy.baseline import measure_idle_power
    from recil.training.device import choose_device, gpu_of

    idle = measure_idle_power(settings, gpu_of(choose_device(settings.device)))
    print(f"For 24 hours it serves runs whose --baseline-seconds is up to {idle.seconds:g}.")
    if "MLFLOW_RUN_ID" in os.environ:
        from recil.publishing.baseline import publish_baseline

        publish_baseline(idle)
