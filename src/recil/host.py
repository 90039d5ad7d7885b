"""Describes the host, from inside or outside a container: recil's home, hardware and code."""

import ctypes
import hashlib
import os
import platform
import resource
import shutil
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from recil.errors import InputError
from recil.files import absolute

# Docker masks /sys/class/powercap, so a container is given the host's under this prefix.
HOST_SYS_IN_CONTAINER = Path("/host-sys")
# Set by MLproject, so it reaches only a container that MLflow has started without recil's help.
PLAIN_VARIABLE = "RECIL_PLAIN_CONTAINER"
_CPUS, _PCI_DEVICES = Path("/sys/devices/system/cpu"), Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


def home() -> Path:
    """Return the folder for runs, baselines, decoded pixels and downloads."""
    return absolute(os.environ.get("RECIL_HOME") or "~/.recil")


def home_folder(name: str) -> Path:
    """Return a folder in `home()`, creating it if needed."""
    folder = home() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create {folder}: {error.strerror}.",
            "Set RECIL_HOME to a folder that you may write to.",
        ) from None
    return folder


def free_bytes(folder: Path) -> int:
    """Return the free space on the disk where `folder` is, or would be created."""
    return shutil.disk_usage(next(up for up in (folder, *folder.parents) if up.exists())).free


def host_name() -> str:
    return os.environ.get("RECIL_HOST") or socket.gethostname()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_memory_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


class Gpu(NamedTuple):
    """The GPU that a job computes on, as far as its metering is concerned."""

    uuid: str
    start: Callable[[], object]  # makes its CUDA context, which draws power from then on
    finish_queued_work: Callable[[], object]


def holds_cuda_context() -> bool:
    """Return whether this process has computed on a GPU. Its context lasts until it ends."""
    if not ((torch := sys.modules.get("torch")) and torch.cuda.is_initialized()):
        return False
    return any(map(torch.cuda.max_memory_reserved, range(torch.cuda.device_count())))


def has_nvidia_card() -> bool:
    """Return whether the PCI bus has an NVIDIA GPU. That shows without a driver, and in Docker."""
    return any(
        (device / "vendor").read_text().strip() == _NVIDIA_VENDOR
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )


def gpus_are_hidden() -> bool:
    """Return whether CUDA_VISIBLE_DEVICES asks for no GPU. Slurm says so with NoDevFiles."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")


def cpu_governor() -> str | None:
    """Return the policy that sets the CPU's clock, or None where it does not show, as in a VM."""
    governors = set()
    for file in _CPUS.glob("cpu*/cpufreq/scaling_governor"):
        with suppress(OSError):  # a core that is offline
            governors.add(file.read_text().strip())
    return "+".join(sorted(governors)) or None


@cache
def source_digest() -> str:
    """Return a hash that identifies the running code, whatever its version number says."""
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.relative_to(package).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def require_same_source(digest: str) -> None:
    """Raise `InputError` unless the host and the container image hold the same code.

    Otherwise the image's old code would run, and be recorded under the host's newer commit.
    """
    if digest != source_digest():
        raise InputError(
            "The container image is stale: its code differs from the host's recil.",
            "Rebuild it with `make image` or `recil docker build`.",
        )


Item = TypeVar("Item")
Result = TypeVar("Result")
# Enough that one slow item seldom leaves the other workers idle.
_ITEMS_AHEAD_PER_WORKER = 16


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Yield the results in the order of `items`. Memory stays flat, unlike with `Executor.map`."""
    if workers == 1:
        yield from map(work, items)
        return
    pool, started = ThreadPoolExecutor(workers), deque[Future[Result]]()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) >= _ITEMS_AHEAD_PER_WORKER * workers:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
# Any `mallopt` ends glibc's self-tuning, so restore the values it reaches with large tensors.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option in _KEEPING.items():
        libc.mallopt(*option)
    try:
        yield
    finally:
        for option in _USUAL.items():
            libc.mallopt(*option)
        release_freed_memory()


def release_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
