"""Chooses the device to train on."""

import torch

from recil.energy.nvml import host_gpu_names
from recil.support.errors import InputError, reason_for

_CPU_REMEDY = "or give --device cpu to train without it."


def choose_device(asked: str) -> torch.device:
    """Return the device that `--device` asks for.

    A GPU that torch cannot use is an error, since falling back to the CPU could take days.
    """
    if asked == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if names := host_gpu_names():
            cause = (
                f"needs a driver for CUDA {torch.version.cuda}"
                if torch.version.cuda
                else "is built without CUDA"
            )
            raise InputError(
                f"torch {torch.__version__} cannot use this machine's {names[0]}: it {cause}.",
                f"Install a torch build that suits the driver (docs/install.md), {_CPU_REMEDY}",
            )
        if asked == "auto":
            return torch.device("cpu")
        raise InputError("This machine has no CUDA device.", "Give --device cpu.")

    index = int(asked.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise InputError(
            f"There is no {asked}.", f"Choose from cuda:0 to cuda:{torch.cuda.device_count() - 1}."
        )
    device = torch.device("cuda", index)
    _require_kernels(device)
    return device


def _require_kernels(device: torch.device) -> None:
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        major, minor = torch.cuda.get_device_capability(device)
        raise InputError(
            f"torch {torch.__version__} cannot run on the {torch.cuda.get_device_name(device)} "
            f"(sm_{major}{minor}). It has kernels for {' '.join(torch.cuda.get_arch_list())}, "
            f"and says: {reason_for(error)}",
            f"Install a torch build for this GPU (docs/install.md), {_CPU_REMEDY}",
        ) from None


def gpu_uuid(device: torch.device) -> str | None:
    """Return the GPU's UUID, by which NVML finds it. NVML and CUDA number GPUs differently."""
    if device.type != "cuda":
        return None
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}"


def finish_queued_work(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
