"""Builds the image and runs containers, for `recil docker` and `mlflow run --backend recil`."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound
from docker.models.containers import Container
from docker.types import DeviceRequest, Mount
from requests import RequestException

from recil.container.plan import INSTALLED_PACKAGE, ContainerPlan, has_gpus_to_pass
from recil.errors import InputError, RecilError

# No registry can answer for .invalid. MLflow shows only this name when the image is missing.
IMAGE = "recil.invalid/build-me-with-make-image"

_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The flags of `docker run` that are one keyword of the SDK.
_PLAIN_FLAGS = {
    "cpuset-cpus": "cpuset_cpus",
    "memory": "mem_limit",
    "name": "name",
    "network": "network_mode",
    "runtime": "runtime",
    "shm-size": "shm_size",
    "user": "user",
}

DockerFlags = Mapping[str, str | bool]  # as `mlflow run -A` gives them


def run_container(
    plan: ContainerPlan, command: Sequence[str], flags: DockerFlags, image: str = IMAGE
) -> int:
    """Run a command in the planned container, and return its exit status.

    Its output and this process's signals pass through. The user's `flags` override the plan.
    """
    client = _connect()
    _require_image(client, image)
    options = container_options(plan, client.info())
    for name, value in flags.items():
        _apply_flag(options, name, str(value))
    is_interactive = all(map(os.isatty, range(3)))
    with _explaining_start():
        _reclaim_folders(client, image, plan.artifact_folders)
        for mount in plan.mounts:
            if not mount.read_only:
                _create_folder(mount.source)  # Docker would make a missing one as root
        container = client.containers.create(
            image, list(command), tty=is_interactive, stdin_open=is_interactive, **options
        )
        try:
            return _run_attached(container, is_interactive)
        finally:
            container.remove(force=True)


def container_options(plan: ContainerPlan, engine: Mapping[str, Any]) -> dict[str, Any]:
    """Return the SDK's keywords for a plan. `engine` is what `docker info` reports."""
    options: dict[str, Any] = {
        "init": True,
        "network_mode": "host",
        "working_dir": str(plan.working_folder),
        "environment": dict(plan.environment),
        "mounts": [
            Mount(str(mount.target), str(mount.source), "bind", mount.read_only)
            for mount in plan.mounts
        ],
        "security_opt": ["label=disable"],  # so that SELinux need not relabel the photos
    }
    if "rootless" in str(engine.get("SecurityOptions")):
        options["user"] = "0:0"  # which such an engine maps to the user
    else:
        options["user"] = f"{os.getuid()}:{os.getgid()}"
        options["group_add"] = [str(group) for group in os.getgroups()]
    is_podman = "BuildahVersion" in engine
    if is_podman and options["user"] == "0:0":
        options["group_add"] = ["keep-groups"]
    if plan.with_gpus:
        options["device_requests"] = [_all_gpus(is_podman)]
    return options


def _all_gpus(is_podman: bool) -> DeviceRequest:
    if is_podman:
        return DeviceRequest(driver="cdi", device_ids=["nvidia.com/gpu=all"])
    return DeviceRequest(count=-1, capabilities=[["gpu"]])


def _apply_flag(options: dict[str, Any], name: str, value: str) -> None:
    """Change the SDK's keywords as a flag of `docker run` would."""
    if name in _PLAIN_FLAGS:
        options[_PLAIN_FLAGS[name]] = value
    elif name in ("volume", "v"):
        options["volumes"] = [*options.get("volumes", []), value]
    elif name in ("env", "e"):
        variable, has_value, text = value.partition("=")
        options["environment"][variable] = text if has_value else os.environ.get(variable, "")
    elif name == "cpus" and value.replace(".", "", 1).isdecimal():
        options["nano_cpus"] = round(float(value) * 1e9)
    elif name == "gpus" and value == "all":
        options.setdefault("device_requests", [_all_gpus(is_podman=False)])
    else:
        known = sorted([*_PLAIN_FLAGS, "volume", "env", "cpus=NUMBER", "gpus=all"])
        raise InputError(
            f"--backend recil does not take -A {name}={value}.",
            f"It takes {', '.join(known)}. To choose a GPU, set CUDA_VISIBLE_DEVICES.",
        )


def _run_attached(container: Container, is_interactive: bool) -> int:
    output = container.attach(stream=True, demux=True)  # before the start, so that none is lost
    if is_interactive:
        threading.Thread(target=_pass_input, args=[container], daemon=True).start()
    with _forwarding_signals(container):
        container.start()
        if is_interactive:
            columns, rows = shutil.get_terminal_size()
            with suppress(APIError):  # it has ended already
                container.resize(rows, columns)
        for standard_output, standard_error in output:
            stream = sys.stdout if standard_output else sys.stderr
            with suppress(OSError):  # a closed pipe or terminal must not cut the run's saving short
                stream.buffer.write(standard_output or standard_error)
                stream.buffer.flush()
        return container.wait()["StatusCode"]


def _pass_input(container: Container) -> None:
    connection = container.attach_socket(params={"stdin": 1, "stream": 1})
    with suppress(OSError):  # the container has ended
        while typed := os.read(sys.stdin.fileno(), 1024):
            os.write(connection.fileno(), typed)


@contextmanager
def _forwarding_signals(container: Container) -> Iterator[None]:
    """Let the container handle Ctrl-C, so that a run saves itself before the launcher ends."""

    def forward(number: int, frame: object) -> None:
        with suppress(APIError):  # it has ended already
            container.kill(number)

    handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        for number in _FORWARDED_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                handlers[number] = signal.signal(number, forward)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _reclaim_folders(client: docker.DockerClient, image: str, folders: Sequence[Path]) -> None:
    """Give the user the artifact folders that Docker has made as root for a plain `mlflow run`."""
    user = os.getuid()
    if user == 0:
        return
    change_owner = ["-exec", "chown", f"{user}:{os.getgid()}", "{}", "+"]
    command = ["find", "/made", "-type", "d", "-uid", "0", *change_owner]
    for experiment_folder in folders:
        for path in (experiment_folder.parent, experiment_folder, *experiment_folder.glob("*")):
            if _is_roots_folder_in(user, path):
                mounts = [Mount("/made", str(path), "bind")]
                client.containers.run(
                    image, command, mounts=mounts, network_mode="none", remove=True
                )


def _create_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create {folder}: {error.strerror}.", "Choose a folder that you may write to."
        ) from None


def _is_roots_folder_in(user: int, path: Path) -> bool:
    """Return whether root owns a folder that lies in one of the user's."""
    if path.is_symlink() or not path.is_dir():
        return False
    return path.stat().st_uid == 0 and path.parent.stat().st_uid == user


def build_image(build_arguments: Mapping[str, str]) -> Iterator[str]:
    """Build the image from the clone, and yield the build's output as it comes."""
    checkout = INSTALLED_PACKAGE.parents[1]
    context = checkout if (checkout / "MLproject").exists() else Path.cwd()
    if not (context / "Dockerfile").exists() or not (context / "src/recil").exists():
        raise InputError(
            "The image is built from a clone of recil, and this folder is none.",
            "Run this in a clone.",
        )
    arguments = {"MLFLOW_VERSION": metadata.version("mlflow"), **build_arguments}
    events = _connect().api.build(
        str(context), IMAGE, buildargs=arguments, network_mode="host", rm=True, decode=True
    )
    for event in events:
        if "error" in event:
            raise RecilError(
                f"The image could not be built: {event['error'].strip()}",
                "docs/install.md says how to choose the base, and how to build without a network.",
            )
        yield event.get("stream", "")


def describe_image(needs_gpu: bool) -> str:
    """Describe the engine and the image, or raise `InputError` if no run could start in it."""
    client = _connect()
    _require_image(client, IMAGE)
    engine = client.info()
    gpus = [_all_gpus("BuildahVersion" in engine)] if needs_gpu and has_gpus_to_pass() else []
    with _explaining_start():
        client.containers.run(IMAGE, "true", device_requests=gpus, network_mode="none", remove=True)
    return f"engine {engine['ServerVersion']}, with recil's image"


def _connect() -> docker.DockerClient:
    try:
        return docker.from_env()
    except (DockerException, RequestException):
        raise InputError(
            "No Docker engine answers.",
            "Start Docker, and check that `docker info` works without sudo. For Podman or "
            "rootless Docker, set DOCKER_HOST to its socket.",
        ) from None


def _require_image(client: docker.DockerClient, image: str) -> None:
    try:
        client.images.get(image)
    except ImageNotFound:
        raise InputError("There is no recil image yet.", "Run: recil docker build") from None


@contextmanager
def _explaining_start() -> Iterator[None]:
    try:
        yield
    except DockerException as error:
        reason = str(getattr(error, "explanation", error)).strip()
        raise InputError(f"Docker cannot start the image: {reason}", _remedy_for(reason)) from None


def _remedy_for(reason: str) -> str:
    if "unsatisfied condition" in reason:
        return "The image's base wants a newer NVIDIA driver. Build it without BASE=nvidia/cuda."
    if "mismatch" in reason:
        return "The NVIDIA driver was upgraded: reboot, or give --device cpu."
    if "gpu" in reason.lower() or "nvidia" in reason.lower():
        return "For a GPU, install the NVIDIA Container Toolkit, or give --device cpu."
    return "Check the command and any -A flags, or rebuild the image with `recil docker build`."
