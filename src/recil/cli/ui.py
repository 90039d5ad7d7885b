"""The command that shows the runs in MLflow: `ui`."""

import os
import shlex
import webbrowser
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click
from pydantic import Field

from recil.cli.parsing import TEXT, command, options_of
from recil.config.declared import SettingsModel
from recil.config.resolve import resolve_options
from recil.errors import InputError, missing_package_error
from recil.runs.link import CHARTS, UI_PORT, environment_link, mlflow_is_installed


class _UiSettings(SettingsModel):
    port: int = Field(UI_PORT, ge=0, le=65535, description="0 takes any free one")
    open: bool = Field(True, description="open the charts in a browser, if there is a screen")


@command(
    click.Argument(["run"], required=False, type=TEXT),
    *options_of(_UiSettings),
    example="recil ui line1",
)
def ui(run: str | None, **options: Any) -> int:
    """Start MLflow's UI, and open the comparison of the runs on one data set.

    RUN is a run's folder or MLflow id, which chooses the store and the data set. Without it, that
    is the newest run in MLFLOW_TRACKING_URI, or else in mlflow.db.
    """
    settings = resolve_options(_UiSettings, options)
    if not mlflow_is_installed():
        raise missing_package_error("mlflow")
    from recil.publishing.ui import comparison_routes, serving_ui  # loads MLflow
    from recil.runs.tracking.lookup import find_run

    link = find_run(run).results.mlflow if run else environment_link()
    if not link:
        raise InputError(
            f"{run} is not in MLflow.", f"Publish it: recil sync {shlex.quote(str(run))}"
        )
    routes = comparison_routes(link)
    if link["tracking_uri"].startswith("http"):  # that server has a UI of its own
        _show(link["tracking_uri"].rstrip("/"), routes, settings.open)
        return 0
    with suppress(KeyboardInterrupt), serving_ui(link, settings.port) as (address, server):
        _show(address, routes, settings.open)
        print("Ctrl-C stops the UI.", flush=True)
        return 1 if server.wait() else 0
    return 0


def _show(address: str, routes: Mapping[str, str], opens: bool) -> None:
    (data, route), *others = routes.items()
    charts = f"{address}/{route}{CHARTS}"
    print(f"The runs on {data}, as charts: {charts}")
    print(f"As a table: {address}/{route}")
    for other_data, other_route in others:
        print(f"The runs on {other_data}: {address}/{other_route}{CHARTS}")
    if opens and ("DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ):
        webbrowser.open(charts)
