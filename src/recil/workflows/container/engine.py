"""Builds the image and runs commands in it, through the Docker SDK."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import docker
from docker.errors import APIError, DockerException, ImageNotFound
from docker.types import DeviceRequest, Mount

from recil.support.errors import InputError, RecilError
from recil.support.host import require_same_source
from recil.support.logs import log
from recil.workflows.container.needs import (
    IMAGE,
    CommandLine,
    has_gpus_to_pass,
    plan_container,
)
from recil.workflows.container.ownership import reclaim_artifact_folders

_CHECKOUT = Path(__file__).parents[4]
_STOP_TIMEOUT_S = 30
_ALL_GPUS = [DeviceRequest(count=-1, capabilities=[["gpu"]])]
_NO_IMAGE = "There is no recil image yet.", "Run: recil docker build"


def build_image(build_arguments: Mapping[str, str]) -> None:
    context = _CHECKOUT if (_CHECKOUT / "MLproject").exists() else Path.cwd()
    if not (context / "Dockerfile").exists() or not (context / "src/recil").exists():
        raise InputError(
            "The image is built from a clone of recil, and this folder is none.",
            "Run this in a clone.",
        )
    events = _client().api.build(
        path=str(context),
        tag=IMAGE,
        buildargs={"MLFLOW_VERSION": metadata.version("mlflow"), **build_arguments},
        network_mode="host",
        forcerm=True,
        decode=True,
    )
    for event in events:
        if line := event.get("stream", "").rstrip():
            log.info(line)
        if "error" in event:
            raise RecilError(
                f"The image could not be built: {event['error']}",
                "docs/docker.md says how to choose the base, and how to build without a network.",
            )


def run_in_container(command: Sequence[str], line: CommandLine) -> int:
    """Run `command`, pass its output on, and return its exit status."""
    client = _client()
    rootless = any("rootless" in option for option in client.info()["SecurityOptions"] or [])
    reclaim_artifact_folders()
    plan = plan_container(line, rootless)
    gpus = _ALL_GPUS if plan.with_gpus else None
    try:
        container = client.containers.create(
            IMAGE,
            list(command),
            init=True,
            user=plan.user,
            group_add=list(plan.groups),
            working_dir=str(plan.folder),
            network_mode="host",
            device_requests=gpus,
            environment=plan.environment,
            mounts=[
                Mount(str(mount.target), str(mount.source), "bind", mount.read_only)
                for mount in plan.mounts
            ],
            tty=sys.stdout.isatty() and sys.stderr.isatty(),
        )
    except ImageNotFound:
        raise InputError(*_NO_IMAGE) from None
    try:
        output = container.attach(stream=True, demux=True)
        container.start()
        for to_stdout, to_stderr in output:
            stream = sys.stdout if to_stdout else sys.stderr
            stream.buffer.write(to_stdout or to_stderr or b"")
            stream.flush()
        return container.wait()["StatusCode"]
    except APIError as error:
        raise InputError(
            f"Docker cannot start the container: {error.explanation}", _remedy_for(error)
        ) from None
    finally:
        with suppress(APIError):
            container.stop(timeout=_STOP_TIMEOUT_S)  # time to save the run as interrupted
            container.remove()


def describe_image(needs_gpu: bool) -> str:
    """Describe the engine and the image, or raise `InputError` if no run could start in it."""
    client = _client()
    probe = "from recil.support.host import source_digest; print(source_digest())"
    with_gpus = needs_gpu and has_gpus_to_pass()
    try:
        client.images.get(IMAGE)  # `run` would try to pull it
        digest = client.containers.run(
            IMAGE,
            ["python", "-c", probe],
            remove=True,
            network_mode="none",
            device_requests=_ALL_GPUS if with_gpus else None,
        )
    except ImageNotFound:
        raise InputError(*_NO_IMAGE) from None
    except DockerException as error:
        raise InputError(f"Docker cannot start the image: {error}.", _remedy_for(error)) from None
    require_same_source(digest.decode().strip())
    return f"engine {client.version()['Version']}, with an image of this code"


def _remedy_for(error: DockerException) -> str:
    if "unsatisfied condition" in str(error):
        return "The image's base wants a newer NVIDIA driver. Build it without BASE=nvidia/cuda."
    if "mismatch" in str(error):
        return "The NVIDIA driver was upgraded: reboot, or give --device cpu."
    return "For a GPU, install the NVIDIA Container Toolkit, or give --device cpu."


def _client() -> docker.DockerClient:
    try:
        return docker.from_env()
    except DockerException as error:
        raise InputError(
            f"No Docker engine answers: {error}",
            "Start Docker, and check that `docker info` works without sudo.",
        ) from None
