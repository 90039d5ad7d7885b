"""Starting recil and MLflow as people do."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

CHECKOUT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def call(program, *arguments, **options):
    return subprocess.run(
        [BIN / program, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )


def parameters(**values):
    return [word for name, value in values.items() for word in ("-P", f"{name}={value}")]


@contextmanager
def plug_sim():
    """Yields the URL of a running `recil plug-sim`."""
    command = [BIN / "recil", "plug-sim", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


@contextmanager
def refusing_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def mlflow_server(folder, port):
    """A real one, which keeps the artifacts itself."""
    command = [
        BIN / "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    command += ["--artifacts-destination", folder / "served"]
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, start_new_session=True, **quiet) as server:
        try:
            while True:
                assert server.poll() is None
                with suppress(requests.ConnectionError):
                    requests.get(f"http://127.0.0.1:{port}/health", timeout=120)
                    break
                time.sleep(0.2)
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)
