"""Two GPUs, as torch and NVML show them. Nothing is computed on them.

As with the real libraries, listing GPUs makes no CUDA context, and the first tensor or `set_device`
does. NVML then lists the process, and its errors are of NVML's own types.
"""

from types import SimpleNamespace

import pynvml
import torch


def failing(code):
    """Return a stand-in for an NVML function that fails with the error `code`."""

    def call(*_):
        raise pynvml.NVMLError(code)

    return call


class FakeGpus:
    """Patches torch and NVML for the rest of a test.

    Attributes:
        contexts: The indices of the GPUs on which this process has a CUDA context.
        fault: If set, the text of the CUDA error that making a tensor on a GPU raises.
        prefix: The start of their UUIDs: `GPU`, or `MIG` for slices of a GPU.
    """

    def __init__(self, patch):
        self.contexts = set()
        self.fault = None
        self.prefix = "GPU"
        self._patch = patch
        self._real_ones = torch.ones

        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        patch.setattr(torch, "ones", self._fake_ones)
        patch.setattr(torch.version, "cuda", "13.0")
        patch.setattr(torch.backends.cudnn, "deterministic", False)
        self.in_torch(
            is_available=lambda: True,
            is_initialized=lambda: True,
            device_count=lambda: 2,
            set_device=lambda device: self.contexts.add(device.index),
            max_memory_reserved=lambda index: 2**21 if index in self.contexts else 0,
            get_device_name=lambda device: "GTX 1070",
            get_device_capability=lambda device: (6, 1),
            get_arch_list=lambda: ["sm_60", "sm_80"],
            get_device_properties=lambda device: SimpleNamespace(uuid=f"uuid{device.index}"),
        )
        self.in_nvml(
            Init=lambda: None,
            SystemGetDriverVersion=lambda: "570.86.15",
            SystemGetCudaDriverVersion=lambda: 12080,
            DeviceGetCount=lambda: 2,
            DeviceGetHandleByIndex=int,
            DeviceGetUUID=lambda handle: f"{self.prefix}-uuid{handle}",
            DeviceGetHandleByUUID=self._handle,
            DeviceGetName=lambda handle: "GTX 1070",
            DeviceIsMigDeviceHandle=lambda handle: self.prefix == "MIG",
            DeviceGetEnforcedPowerLimit=lambda handle: 150_000 + 1000 * handle,
            DeviceGetComputeRunningProcesses=lambda handle: [1] if handle in self.contexts else [],
        )

    def in_torch(self, **functions):
        """Replace functions of `torch.cuda`."""
        for name, function in functions.items():
            self._patch.setattr(torch.cuda, name, function)

    def in_nvml(self, **functions):
        """Replace functions of pynvml, named without their prefix `nvml`."""
        for name, function in functions.items():
            self._patch.setattr(pynvml, f"nvml{name}", function)

    def _handle(self, uuid):
        if not uuid.startswith(f"{self.prefix}-uuid"):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return int(uuid[-1])

    def _fake_ones(self, *shape, device=None, **options):
        if device is not None and torch.device(device).type == "cuda":
            if self.fault:
                raise torch.AcceleratorError(f"CUDA error: {self.fault}\nSearch for it in the docs")
            self.contexts.add(device.index)
            device = None
        return self._real_ones(*shape, device=device, **options)
