"""Serves MLflow's UI for a store, and finds the views that compare its runs."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile

import requests

from recil.config.paths import method_name
from recil.config.presets import LEARN
from recil.errors import InputError, RecilError
from recil.publishing.views import (
    DATA_TAG,
    SOURCE_TAG,
    data_label,
    label_run,
    store_view,
    view_route,
)
from recil.runs.link import STATUS_TAG, Link, sqlite_file, uri_with_secrets
from recil.runs.tracking.store import Store

_HOST = "127.0.0.1"
_POLL_PERIOD_S = 0.2


def comparison_routes(link: Link) -> dict[str, str]:
    """Return the route to each data set's view, with that of the link's or the newest run first.

    Runs that an earlier release has published get their labels and their view here.
    """
    database = sqlite_file(link["tracking_uri"])
    if database and not database.exists():  # opening would create it
        raise _no_runs_error(link)
    store = Store(link)
    with store.explaining():
        name = link.get("experiment_name")
        if name and store.client.get_experiment_by_name(name) is None:
            raise _no_runs_error(link)
        experiment_id = store.experiment_id()  # which would create a missing one
        runs = store.all_runs(experiment_id, f"tags.`{STATUS_TAG}` != ''")
        runs.sort(key=lambda run: run.info.run_id != link.get("run_id"))

        sources_by_data = defaultdict(set)
        for run in runs:
            tags = run.data.tags
            data = tags.get(DATA_TAG) or data_label(run.data.params.get("settings.data"))
            method = method_name(run.data.params.get("settings.method", ""))
            is_classifier = run.data.params.get("settings.validation") == "cross"
            label_run(store.client, run, LEARN if is_classifier else method, data)
            sources_by_data[data].add(tags.get(SOURCE_TAG, "none"))
        for data, sources in sources_by_data.items():
            store_view(store.client, experiment_id, data, sources)
    if not runs:
        raise _no_runs_error(link)
    return {data: view_route(experiment_id, data) for data in sources_by_data}


def _no_runs_error(link: Link) -> InputError:
    return InputError(
        f"{link['tracking_uri']} has no run of recil's.",
        "Name a run's folder, or set MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME.",
    )


@contextmanager
def serving_ui(link: Link, port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Serve the UI on this machine during the block. Yield its address, once it answers."""
    port = _free_port(port)
    address = f"http://{_HOST}:{port}"
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": uri_with_secrets(link),  # a command line is public
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # its workers take a gigabyte
    }
    options = ["--host", _HOST, "--port", str(port), "--workers", "1"]
    with TemporaryFile() as output:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "mlflow", "server", *options],
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,  # so that its children can be ended with it
        )
        try:
            while not _answers(address):
                if server.poll() is not None:
                    output.seek(0)
                    last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise RecilError(f"MLflow's UI has not started: {last_line}", remedy="")
                time.sleep(_POLL_PERIOD_S)
            yield address, server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _free_port(port: int) -> int:
    try:
        with socket.create_server((_HOST, port)) as listener:
            return listener.getsockname()[1]
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}.", "Choose another --port."
        ) from None


def _answers(address: str) -> bool:
    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False  # no proxy
        return session.get(f"{address}/health", timeout=1).ok
    return False
