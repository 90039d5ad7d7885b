"""Builds the image and starts containers, through the `docker` command, which may be Podman's."""

import csv
import io
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple, NoReturn

from recil.container.needs import (
    IMAGE,
    CommandLine,
    Container,
    Mount,
    has_gpus_to_pass,
    plan_container,
)
from recil.container.ownership import reclaim_artifact_folders
from recil.errors import InputError, RecilError
from recil.host import require_same_source

_CHECKOUT = Path(__file__).parents[3]


class DockerLine(NamedTuple):
    command: Sequence[str]
    docker_run: Sequence[str] = ("docker", "run", "--rm")  # and what the user gave to --docker-args
    volumes: Sequence[str] = ()
    image: str = IMAGE


class ContainerEngine(NamedTuple):
    version: str
    is_rootless: bool
    is_podman: bool

    @property
    def gpu_flags(self) -> list[str]:
        return ["--device", "nvidia.com/gpu=all"] if self.is_podman else ["--gpus", "all"]


def running_engine() -> ContainerEngine:
    try:
        info = json.loads(_docker("info", "--format", "{{json .}}").stdout)
    except (OSError, ValueError):
        info = {}
    if podman := info.get("host"):
        return ContainerEngine(info["version"]["Version"], podman["security"]["rootless"], True)
    if not (version := info.get("ServerVersion")):
        raise InputError(
            "No Docker engine answers.",
            "Start Docker, and check that `docker info` works without sudo.",
        )
    return ContainerEngine(version, "rootless" in str(info.get("SecurityOptions")), False)


def build_image(build_arguments: Mapping[str, str]) -> None:
    context = _CHECKOUT if (_CHECKOUT / "MLproject").exists() else Path.cwd()
    if not (context / "Dockerfile").exists() or not (context / "src/recil").exists():
        raise InputError(
            "The image is built from a clone of recil, and this folder is none.",
            "Run this in a clone.",
        )
    running_engine()
    arguments = {"MLFLOW_VERSION": metadata.version("mlflow"), **build_arguments}
    flags = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    if subprocess.call(["docker", "build", "--network=host", f"--tag={IMAGE}", *flags, context]):
        raise RecilError(
            "The image could not be built.",
            "docs/install.md says how to choose the base, and how to build without a network.",
        )


def start_container(line: DockerLine, typed: CommandLine) -> NoReturn:
    """Become the `docker run` that gives the command all that it needs of this host."""
    engine = running_engine()
    _require_image(line.image)
    reclaim_artifact_folders()
    container = plan_container(typed, engine.is_rootless)
    for source in (Path(volume.partition(":")[0]) for volume in line.volumes):
        if source.name == "artifacts":
            source.mkdir(parents=True, exist_ok=True)  # Docker would make it as root
    arguments = docker_arguments(line, container, all(map(os.isatty, range(3))), engine)
    os.execvpe("docker", arguments, {**os.environ, **container.environment})


def docker_arguments(
    line: DockerLine, container: Container, interactive: bool, engine: ContainerEngine
) -> list[str]:
    ours = ["--init", "--user", container.user, "--workdir", str(container.folder)]
    ours.append("--security-opt=label=disable")  # so that SELinux need not relabel the photos
    groups = ["keep-groups"] if engine.is_podman and container.user == "0:0" else container.groups
    ours += [f"--group-add={group}" for group in groups]
    if "--network" not in line.docker_run:
        ours += ["--network", "host"]
    if container.with_gpus and "--gpus" not in line.docker_run:
        ours += engine.gpu_flags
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


def describe_image(needs_gpu: bool) -> str:
    """Describe the engine and the image, or raise `InputError` if no run could start in it."""
    engine = running_engine()
    _require_image(IMAGE)
    probe = "from recil.host import source_digest; print(source_digest())"
    gpus = engine.gpu_flags if needs_gpu and has_gpus_to_pass() else []
    done = _docker("run", "--rm", "--network=none", *gpus, IMAGE, "python", "-c", probe)
    if done.returncode:
        error = done.stderr.strip()
        raise InputError(f"Docker cannot start the image: {error}", _remedy_for(error))
    require_same_source(done.stdout.strip())
    return f"engine {engine.version}, with an image of this code"


def _remedy_for(error: str) -> str:
    if "unsatisfied condition" in error:
        return "The image's base wants a newer NVIDIA driver. Build it without BASE=nvidia/cuda."
    if "mismatch" in error:
        return "The NVIDIA driver was upgraded: reboot, or give --device cpu."
    return "For a GPU, install the NVIDIA Container Toolkit, or give --device cpu."


def _require_image(image: str) -> None:
    if _docker("image", "inspect", image).returncode:  # `docker run` would try to pull it
        raise InputError("There is no recil image yet.", "Run: recil docker build")


def _docker(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["docker", *arguments], capture_output=True, text=True)
