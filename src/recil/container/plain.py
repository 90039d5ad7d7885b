"""Runs inside a container that MLflow has started as a plain `docker_env`.

Such a container runs as root, and has only the store, the run's artifact folder, and what the user
gave to `--docker-args`. A run goes on if that is enough, and otherwise stops with the command that
gives it the rest.
"""

import os
import shlex
import socket
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from recil.config.paths import named_paths
from recil.config.resolve import resolve_meter
from recil.config.settings_file import read_settings_file
from recil.container.needs import CommandLine
from recil.errors import InputError
from recil.files import absolute
from recil.host import has_nvidia_card, home
from recil.runs.link import environment_uri

_STORE = Path("/mlflow/tmp/mlruns")  # where MLflow mounts a local one
_GPU_CONTROL = Path("/dev/nvidiactl")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def enter_plain_container(line: CommandLine, words: Sequence[str]) -> str:
    """Become the store's owner, and return a warning. Raise `InputError` if something lacks."""
    _become_owner_of_store()
    resolve_meter(line.given.get("meter", "auto"))  # refuses a password, which would be repeated
    in_full = f"mlflow run . {shlex.join(_as_mlflow_options(words))} --backend recil"
    if lacking := _lacking(line):
        raise InputError(
            f"MLflow has started the container without {lacking}.",
            f"Type: {in_full}\n"
            "If MLflow lacks that backend, first run this in the clone: pip install --no-deps -e .",
        )
    return (
        "MLflow has started the container without your RECIL_* variables and folders. The results "
        "and model.onnx go to MLflow, but the run folder, which `resume` and `update` need, is "
        f"kept only if --out is a mounted volume. For all of these, type: {in_full}"
    )


def _become_owner_of_store() -> None:
    if os.getuid() != 0 or not _STORE.exists():
        return
    user, group = _STORE.stat().st_uid, _STORE.stat().st_gid
    os.chown(_STORE.parent, user, group)  # for SQLite's journal
    for mount in psutil.disk_partitions(all=True):
        if mount.mountpoint.endswith(f"{os.environ.get('MLFLOW_RUN_ID')}/artifacts"):
            os.chown(mount.mountpoint, user, group)
    os.environ.setdefault("USER", str(user))  # who has no name here
    os.setgid(group)
    os.setuid(user)


def _lacking(line: CommandLine) -> str | None:
    if line.name not in ("run", "learn"):
        return f"the folders that `{line.name}` works in"
    config = line.given.get("config")
    if config and not absolute(config).exists():
        return config
    options = {**(read_settings_file(Path(config)) if config else {}), **line.given}
    if (out := options.pop("out", None)) and not _is_mounted(absolute(out)):
        return f"the folder of {out}"
    if str(options.get("data")).lower() == "invar100" and not _is_mounted(home()):
        return "a folder to keep InVar-100 in"
    for name, value in options.items():
        if not all(map(os.path.exists, named_paths({name: value}))):
            return str(value)
    if options.get("device") != "cpu" and has_nvidia_card() and not _GPU_CONTROL.exists():
        return "the GPU"
    if any(map(_is_out_of_reach, (str(options.get("meter")), environment_uri()))):
        return "the host's network"
    return None


def _is_mounted(path: Path) -> bool:
    return any(up.is_mount() for up in (path, *path.parents[:-1]))


def _is_out_of_reach(address: str) -> bool:
    """Return whether an address is the host's loopback, which the container's is not."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.hostname in _LOOPBACK:
            socket.create_connection((url.hostname, url.port or 80), timeout=2).close()
    except ValueError:  # the settings will say what is wrong with it
        return False
    except OSError:
        return True
    return False


def _as_mlflow_options(words: Sequence[str]) -> list[str]:
    """Return the options of `mlflow run` that MLproject turns into these arguments of recil."""
    entry_point, *rest = words[1:] if words[0] == "run" else words
    if entry_point in ("resume", "update", "rollback"):
        rest = ["--run", *rest]
    pairs = zip(rest[::2], rest[1::2], strict=False)
    parameters = [f"{name.removeprefix('--')}={value}" for name, value in pairs]
    return ["-e", entry_point, *(word for parameter in parameters for word in ("-P", parameter))]
