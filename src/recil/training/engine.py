"""The engines, which decide how the training loop computes.

`reference` computes as the methods' original code does. `fast` runs the same method at less cost.
"""

import math
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from recil.config.presets import BUILT_IN_BACKBONES, BUILT_IN_METHODS
from recil.config.settings import ExperimentSettings
from recil.config.values import Augment
from recil.host import keeping_freed_memory
from recil.learning.schedule import Schedule


@dataclass(frozen=True)
class Engine:
    """The speed-ups that the training loop uses. The defaults are the `reference` engine."""

    is_fast: bool = False
    in_bf16: bool = False
    cache_bytes: float = 0
    with_graphs: bool = False
    # Third-party code may keep state in Python or wait for the GPU, and either breaks a CUDA graph.
    has_known_code: bool = True

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.is_fast else torch.contiguous_format

    def place(self, module: nn.Module, device: torch.device) -> None:
        """Move `module` to `device`, in the engine's memory format."""
        module.to(device, memory_format=self.memory_format)  # type: ignore[call-overload]

    def heap(self) -> AbstractContextManager[None]:
        """Return a context in which the fast engine keeps freed memory for the next step."""
        return keeping_freed_memory() if self.is_fast else nullcontext()

    def autocast(self, device: torch.device) -> torch.autocast:
        """Return the mixed-precision context. Weights, gradients and the optimiser stay in fp32."""
        # CUDA graphs cannot use autocast's weight cache, and a weight is cast once a step anyway.
        return torch.autocast(
            device.type, dtype=torch.bfloat16, enabled=self.in_bf16, cache_enabled=False
        )


def engine_for(settings: ExperimentSettings, device: torch.device) -> Engine:
    """Return the engine that the settings ask for, with the speed-ups that `device` allows."""
    if settings.engine == "reference":
        return Engine()
    is_built_in = settings.method in BUILT_IN_METHODS and settings.backbone in BUILT_IN_BACKBONES
    return Engine(
        is_fast=True,
        in_bf16=settings.precision == "bf16",
        cache_bytes=settings.cache_mb * 1e6,
        with_graphs=settings.cuda_graphs and device.type == "cuda",
        has_known_code=is_built_in,
    )


def with_precision(settings: ExperimentSettings, device: torch.device) -> ExperimentSettings:
    """Resolve `--precision auto`, so that the run records its precision and keeps it on resume."""
    if settings.precision != "auto":
        return settings
    in_bf16 = settings.engine == "fast" and has_bf16(device)
    return settings.model_copy(update={"precision": "bf16" if in_bf16 else "fp32"})


def has_bf16(device: torch.device) -> bool:
    """Return whether the device has bf16 in hardware. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    cpu_info = Path("/proc/cpuinfo")
    if not cpu_info.exists():
        return False
    return re.search(r"\b(avx512|amx)_bf16\b", cpu_info.read_text()) is not None


@dataclass(frozen=True)
class TrainingSetup:
    """The run's training settings, which apply to every phase of every method."""

    batch_size: int
    lr: float
    epoch_scale: float
    augment: Augment
    engine: Engine = field(default_factory=Engine)

    def scheduled(self, schedule: Schedule, images: int) -> Schedule:
        """Return the schedule that a phase on `images` images really follows."""
        steps_per_epoch = max(1, math.ceil(images / self.batch_size))
        return schedule.scaled(self.epoch_scale, steps_per_epoch)
