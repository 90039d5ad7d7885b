"""Stops a command in a container that MLflow has started without something that it needs."""

import os
import shlex
import socket
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from recil.config.presets import BENCHMARKS
from recil.config.resolve import resolve_meter
from recil.container.needs import CommandLine, Needs, local_stores, needs_of
from recil.errors import InputError
from recil.files import absolute
from recil.host import gpus_are_hidden, has_nvidia_card, home, is_on_host
from recil.runs.link import environment_uri
from recil.runs.tracking.lookup import find_folder

_GPU_DEVICE = Path("/dev/nvidiactl")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_USUAL_PORTS = {"https": 443, "postgresql": 5432, "psycopg2": 5432, "mysql": 3306, "pymysql": 3306}
_WRITES_TO_OTHER_RUNS = ("sweep", "study", "contexts", "resume", "update", "rollback")


def require_needs(line: CommandLine, words: Sequence[str]) -> None:
    """Raise `InputError`, with the `mlflow run` command that would work, if anything is missing.

    Args:
        line: The parsed command.
        words: The arguments of recil, from which that command is rebuilt.
    """
    resolve_meter(line.given.get("meter", "auto"))  # refuses a password, which would be repeated
    project = "." if Path("MLproject").exists() else "PROJECT"  # MLflow does not pass its URL on
    command = ["mlflow", "run", project, *_as_mlflow_options(words)]
    experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID", "0")
    if experiment_id != "0":
        command += ["--experiment-id", experiment_id]
    # These two say what else is needed, so they must be there first.
    if "config" in line.given:
        _require_paths([absolute(line.given["config"])], command)
    if "run" in line.given:
        _require_paths([find_folder(line.given["run"])], command)
    needs = needs_of(line)
    _require_paths(_paths_of(line, needs), command)

    missing = []
    if needs.would_use_gpu and has_nvidia_card() and not gpus_are_hidden():
        command += ["-A", "gpus=all"]
        if not _GPU_DEVICE.exists():
            missing.append("the GPU")
    addresses = (str(needs.options.get("meter")), environment_uri())
    if servers := [server for server in map(_loopback_server, addresses) if server]:
        command += ["-A", "network=host"]
        if not all(map(_accepts_connections, servers)):
            missing.append("the host's network")
    if missing:
        remedy = f"Type: {shlex.join(command)}"
        if "the GPU" in missing:
            remedy += "\nTo train on the CPU, add -P device=cpu instead."
        if "the host's network" in missing:
            remedy += "\nIf you have typed that, start the meter or the store on 127.0.0.1."
        raise InputError(
            f"MLflow has started the container without {' and '.join(missing)}.", remedy
        )


def _paths_of(line: CommandLine, needs: Needs) -> list[Path]:
    paths = [*needs.readable, *needs.writable]
    is_downloaded = str(needs.options.get("data")).lower() in ("invar100", *BENCHMARKS)
    if is_downloaded and not needs.options.get("data_root"):  # too large to fetch each time
        paths.append(home())
    if line.name in _WRITES_TO_OTHER_RUNS:
        paths += [store.artifacts for store in local_stores(needs.stores) if store.artifacts]
    return paths


def _require_paths(paths: Iterable[Path], command: Sequence[str]) -> None:
    for path in paths:
        if not is_on_host(path):
            raise InputError(
                f"MLflow has started the container without {path}.",
                f"Type: {shlex.join([*command, '--backend', 'recil'])}\n"
                "If MLflow lacks that backend, first run this in the clone: pip install ./station",
            )


def _loopback_server(address: str) -> tuple[str, int] | None:
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        port = url.port or _USUAL_PORTS.get(url.scheme.rpartition("+")[2], 80)
        return (url.hostname, port) if url.hostname in _LOOPBACK else None
    except ValueError:  # the settings will say what is wrong with it
        return None


def _accepts_connections(server: tuple[str, int]) -> bool:
    try:
        socket.create_connection(server, timeout=2).close()
    except OSError:
        return False
    return True


def _as_mlflow_options(words: Sequence[str]) -> list[str]:
    """Return the options of `mlflow run` that MLproject turns into these arguments of recil."""
    entry_point, *rest = words[1:] if words[0] == "run" else words
    if entry_point in ("resume", "update", "rollback"):
        rest = ["--run", *rest]
    options = ["-e", entry_point]
    for name, value in zip(rest[::2], rest[1::2], strict=False):
        options += ["-P", f"{name.removeprefix('--')}={value}"]
    return options
