"""Completes the `docker run` line of `mlflow run`. MLproject says how the line gets here.

MLflow's own line mounts no data, passes no GPU, runs as root, and breaks on a space in a path.
"""

import csv
import io
import json
import shlex
import subprocess
from typing import NamedTuple

from recil.support.errors import InputError
from recil.support.host import PLAIN_VARIABLE
from recil.workflows.container.needs import Container, Mount

# The first and last characters of MLproject's `volumes` entry.
_ENTRY_START, _ENTRY_END = " -v /unused 2>/dev/null ", '"$BASH_EXECUTION_STRING" # '


class MlflowLine(NamedTuple):
    docker_run: list[str]  # with what the user gave to --docker-args
    volumes: list[str]
    image: str
    command: list[str]


class Engine(NamedTuple):
    is_rootless: bool
    is_podman: bool


def running_engine() -> Engine:
    """Ask the `docker` command, which may be Podman's, what it starts containers with."""
    try:
        answer = subprocess.run(["docker", "info", "--format", "{{json .}}"], capture_output=True)
        info = json.loads(answer.stdout)
    except (OSError, ValueError):
        info = {}
    if podman := info.get("host"):
        return Engine(podman["security"]["rootless"], is_podman=True)
    if not info.get("ServerVersion"):
        raise InputError(
            "No Docker engine answers.", "Start Docker, and check that `docker info` works."
        )
    return Engine("rootless" in str(info.get("SecurityOptions")), is_podman=False)


def parse_line(line: str) -> MlflowLine:
    before, _, rest = line.partition(_ENTRY_START)
    words = shlex.split(rest.partition(_ENTRY_END)[2])
    variables = []
    while words[:1] == ["-e"]:
        variables += words[:2]
        del words[:2]
    if not words:
        raise InputError(
            "This MLflow starts containers in a way that recil does not know.",
            "Add --backend recil to the command.",
        )
    docker_run, *volumes = before.split(" -v ")
    # The store's single file gives way to its folder, and its URI to the host's.
    volumes = [volume for volume in volumes if not volume.endswith(":/mlflow/tmp/mlruns")]
    dropped = ("MLFLOW_TRACKING_URI=", f"{PLAIN_VARIABLE}=")
    kept = [f"--env={pair}" for pair in variables[1::2] if not pair.startswith(dropped)]
    return MlflowLine([*shlex.split(docker_run), *kept], volumes, words[0], words[1:])


def docker_arguments(
    line: MlflowLine, container: Container, interactive: bool, is_podman: bool = False
) -> list[str]:
    ours = ["--init", "--user", container.user, "--workdir", str(container.folder)]
    groups = ["keep-groups"] if is_podman and container.user == "0:0" else container.groups
    ours += [f"--group-add={group}" for group in groups]
    if "--network" not in line.docker_run:
        ours += ["--network", "host"]
    if container.with_gpus and "--gpus" not in line.docker_run:
        ours += ["--device", "nvidia.com/gpu=all"] if is_podman else ["--gpus", "all"]
    if interactive:
        ours += ["--interactive", "--tty"]
    ours += [f"--mount={_bind(mount)}" for mount in container.mounts]
    ours += [f"--volume={volume}" for volume in line.volumes]
    # By name alone, so that no password shows in the list of processes.
    ours += [f"--env={name}" for name in container.environment]
    # The user's own flags come last, and so win.
    return [*line.docker_run[:2], *ours, *line.docker_run[2:], line.image, *line.command]


def _bind(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(
        [*fields, "readonly"] if mount.read_only else fields
    )
    return text.getvalue()
