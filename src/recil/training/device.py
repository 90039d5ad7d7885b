"""Chooses the device to train on, and starts it.

Choosing creates no CUDA context. A context draws tens of watts, which must not enter the idle
baseline, and it counts as a program on the GPU.
"""

import os
import re
from functools import partial

import torch

from recil.energy.meter import MeterError
from recil.energy.nvml import installed_driver
from recil.errors import InputError, reason_for
from recil.host import Gpu, gpus_are_hidden, has_nvidia_card

_CPU_REMEDY = "or give --device cpu to train without it."
_OLDEST_DRIVER_OF_CUDA = {12: 525, 13: 580}


def choose_device(asked: str) -> torch.device:
    """Return the device that `--device` asks for.

    A GPU that torch cannot use is an error, since falling back to the CPU could take days.
    """
    if asked == "cpu" or (asked == "auto" and gpus_are_hidden()):
        return torch.device("cpu")
    if gpus_are_hidden():
        raise InputError("CUDA_VISIBLE_DEVICES hides every GPU.", f"Unset it, {_CPU_REMEDY}")
    if not torch.cuda.is_available():
        _require_no_gpu()
        if asked == "auto":
            return torch.device("cpu")
        raise InputError("This machine has no CUDA device.", "Give --device cpu.")

    _, _, number = asked.partition(":")
    index = int(number) if number else 0
    last_index = torch.cuda.device_count() - 1
    if index > last_index:
        raise InputError(f"There is no {asked}.", f"Choose from cuda:0 to cuda:{last_index}.")
    device = torch.device("cuda", index)
    _require_kernels(device)
    return device


def start_device(device: torch.device) -> torch.device:
    """Make the device's CUDA context, check that it computes, and return the device."""
    if device.type != "cuda":
        return device
    torch.backends.cudnn.deterministic = True  # or a seed would not repeat
    try:
        torch.cuda.set_device(device)  # or pinned memory would wake GPU 0
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        if "no kernel image" in str(error):
            raise _no_kernels_error(device) from None
        raise InputError(
            f"The {torch.cuda.get_device_name(device)} cannot be used: {reason_for(error)}.",
            f"End the programs that `nvidia-smi` lists, {_CPU_REMEDY}",
        ) from None
    return device


def gpu_of(device: torch.device) -> Gpu | None:
    """Return what the recorder, which knows no torch, needs of a GPU. For the CPU, return None."""
    uuids = gpu_uuids(device)
    if not uuids:
        return None
    return Gpu(uuids, partial(start_device, device), partial(finish_queued_work, device))


def gpu_uuids(device: torch.device) -> tuple[str, ...]:
    """Return the UUID of the device's GPU, or none for the CPU.

    NVML finds a GPU by that, since NVML and CUDA number GPUs differently.
    """
    if device.type != "cuda":
        return ()
    return (f"GPU-{torch.cuda.get_device_properties(device).uuid}",)


def uses_tf32(device: torch.device) -> bool:
    """Return whether the device's fp32 convolutions round to TF32, as cuDNN's do from Ampere on."""
    if device.type != "cuda":
        return False
    return torch.backends.cudnn.allow_tf32 and torch.cuda.get_device_capability(device) >= (8, 0)


def finish_queued_work(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _require_kernels(device: torch.device) -> None:
    """Refuse a GPU that is older than all of torch's kernels, before a baseline is waited for."""
    major, minor = torch.cuda.get_device_capability(device)
    architectures = " ".join(torch.cuda.get_arch_list())  # such as "sm_75 sm_100a compute_120"
    capabilities = [int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", architectures)]
    if capabilities and 10 * major + minor < min(capabilities):
        raise _no_kernels_error(device)


def _no_kernels_error(device: torch.device) -> InputError:
    name = torch.cuda.get_device_name(device)
    major, minor = torch.cuda.get_device_capability(device)
    build = "a torch build for this GPU"
    if (major, minor) < (7, 5):
        build = "torch from PyTorch's index cu126, the last with kernels for this GPU"
    return InputError(
        f"torch {torch.__version__} cannot run on the {name} (sm_{major}{minor}). "
        f"It has kernels for {' '.join(torch.cuda.get_arch_list())}.",
        f"Install {build} (docs/install.md), {_CPU_REMEDY}",
    )


def _require_no_gpu() -> None:
    """Raise `InputError` if the machine has a GPU, with the reason that torch cannot use it."""
    try:
        driver = installed_driver()
    except MeterError as error:
        raise InputError(
            f"The NVIDIA driver does not work: {error}.",
            f"Reboot, and check that `nvidia-smi` lists the GPU, {_CPU_REMEDY}",
        ) from None
    if driver is None:
        if has_nvidia_card():
            raise InputError(
                "This machine has an NVIDIA GPU, but its driver's library is missing.",
                f"Install the driver or, in a container, add --gpus all, {_CPU_REMEDY}",
            )
        return

    cause = f"torch {torch.__version__} cannot use this machine's {driver.gpu_names[0]}"
    other_build = "a torch build that suits the driver (docs/install.md)"
    if not torch.version.cuda:
        raise InputError(f"{cause}: it has no CUDA.", f"Install {other_build}, {_CPU_REMEDY}")

    needed = int(torch.version.cuda.partition(".")[0])
    major, minor = driver.newest_cuda
    if 0 < major < needed:
        raise InputError(
            f"{cause}: it needs CUDA {needed}, and driver {driver.version} has {major}.{minor}.",
            f"Install driver {_OLDEST_DRIVER_OF_CUDA.get(needed, 'for that CUDA')} or newer, "
            f"or {other_build}, {_CPU_REMEDY}",
        )

    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is not None:
        raise InputError(
            f"{cause}: CUDA_VISIBLE_DEVICES={visible_devices} may name no GPU.",
            f"Unset it, {_CPU_REMEDY}",
        )
    raise InputError(
        f"{cause}: CUDA {torch.version.cuda} does not start with driver {driver.version}.",
        f"Reboot, or install {other_build}, {_CPU_REMEDY}",
    )
