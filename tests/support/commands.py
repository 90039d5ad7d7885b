"""Starting recil and MLflow as people do."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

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
