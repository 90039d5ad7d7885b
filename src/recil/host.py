"""The machine, seen from inside or outside a container: its folders, cores, memory and GPU."""

import ctypes
import hashlib
import os
import platform
import resource
import shutil
import socket
import sys
import time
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
_CPUS = Path("/sys/devices/system/cpu")
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"

# Enough that one slow item seldom leaves the other workers idle.
_ITEMS_AHEAD_PER_WORKER = 16

# The options of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_KEEPING_MEMORY = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
# Any `mallopt` ends glibc's self-tuning, so restore the values it reaches with large tensors.
_RETURNING_MEMORY = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    while not folder.exists():
        folder = folder.parent
    return shutil.disk_usage(folder).free


def is_on_host(path: Path) -> bool:
    """Return whether a path is the host's, and not one that vanishes with a container."""
    if "RECIL_CONTAINER" not in os.environ:
        return True
    target = Path(os.path.realpath(path))
    return any(folder.is_mount() for folder in (target, *target.parents[:-1]))


def host_name() -> str:
    return os.environ.get("RECIL_HOST") or socket.gethostname()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_limit_bytes() -> int:
    """Return the machine's memory, or what a container or `ulimit -v` allows if that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space)
    with suppress(OSError, ValueError):  # without a limit, the file says `max`
        limits.append(int(_CONTAINER_MEMORY.read_text()))
    return min(limits)


def peak_memory_bytes() -> int:
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes


def cpu_time_s() -> float:
    """Return the CPU time of this process, with that of its children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class Gpu(NamedTuple):
    """The GPU that a job computes on, as far as its metering is concerned. It may be several."""

    uuids: tuple[str, ...]
    start: Callable[[], object]  # makes its CUDA context, which draws power from then on
    finish_queued_work: Callable[[], object]


def holds_cuda_context() -> bool:
    """Return whether this process has computed on a GPU. Its context lasts until it ends."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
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


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Yield the results in the order of `items`. Memory stays flat, unlike with `Executor.map`."""
    if workers == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers)
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) >= _ITEMS_AHEAD_PER_WORKER * workers:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Keep freed memory in the process, so that each training step need not fault it in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option in _KEEPING_MEMORY.items():
        libc.mallopt(*option)
    try:
        yield
    finally:
        for option in _RETURNING_MEMORY.items():
            libc.mallopt(*option)
        release_freed_memory()


def release_freed_memory() -> None:
    """Hand the memory that the process has freed back to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
