"""Exports the user's torch module to ONNX, from a copy, so that their training is not affected."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from recil.inference.export import deviation_flag
from recil.models.graph import TOLERATED_DEVIATION, deviation
from recil.models.onnx_runner import open_session
from recil.models.tracing import trace

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def parameter_count(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def export(model: nn.Module, example: Sequence[Any], path: Path) -> list[str]:
    """Write a module's logits as an ONNX file, and return a flag if that computes others.

    Args:
        model: It may be compiled or wrapped for several GPUs.
        example: A batch for each argument of its `forward`.
        path: The file to write.
    """
    inputs = {}
    for position, batch in enumerate(example):
        name = f"input_{position}" if position else "images"
        inputs[name] = _in_fp32_on_cpu(torch.as_tensor(batch)[:1])

    with _keeping_random_state(), _computing_plainly():
        network = _Logits(_copy_on_cpu(_unwrapped(model))).eval()
        # With one image, tracing would take the batch's dimension for one that may be squeezed.
        pairs = {name: torch.cat([image, image]) for name, image in inputs.items()}
        onnx.save(trace(network, pairs, ["logits"]), path)
        with suppress(Exception):  # ONNX Runtime's errors have no common base class
            if _deviation_of(path, network, inputs) <= TOLERATED_DEVIATION:
                return []

        # `len(images)` is traced as a constant, so such a module's file takes one image at a time.
        onnx.save(trace(network, inputs, ["logits"], takes_any_batch=False), path)
        difference = _deviation_of(path, network, inputs)
    return [] if difference <= TOLERATED_DEVIATION else [deviation_flag(difference)]


def _deviation_of(path: Path, network: nn.Module, inputs: Mapping[str, Tensor]) -> float:
    session = open_session(path)
    used_names = [declared.name for declared in session.get_inputs()]
    (exported,) = session.run(None, {name: inputs[name].numpy() for name in used_names})
    expected = network(*inputs.values()).numpy()
    return deviation(exported, expected) if exported.shape == expected.shape else math.inf


class _Logits(nn.Module):
    """Picks the logits from a module's outputs: the entry of that name, or else the first."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        outputs = self.model(*inputs)
        if isinstance(outputs, Mapping):
            return outputs["logits" if "logits" in outputs else next(iter(outputs))]
        if isinstance(outputs, tuple | list):
            return outputs.logits if hasattr(outputs, "logits") else outputs[0]
        return outputs


def _unwrapped(model: nn.Module) -> nn.Module:
    if isinstance(model, _WRAPPERS):
        return _unwrapped(model.module)
    if hasattr(model, "_orig_mod"):  # of `torch.compile`
        return _unwrapped(model.get_submodule("_orig_mod"))
    return model


def _copy_on_cpu(model: nn.Module) -> nn.Module:
    """Return a copy that takes no memory on the GPU, and has no gradients."""
    copies: dict[int, Any] = {}
    for module in model.modules():
        # A plain attribute may hold a tensor from the last step, which `deepcopy` would refuse.
        attributes = [*vars(module).values(), *module.buffers(recurse=False)]
        for tensor in attributes:
            if isinstance(tensor, Tensor):
                copies[id(tensor)] = _in_fp32_on_cpu(tensor)
    for parameter in model.parameters():
        copies[id(parameter)] = nn.Parameter(_in_fp32_on_cpu(parameter), requires_grad=False)
    return deepcopy(model, copies)


def _in_fp32_on_cpu(tensor: Tensor) -> Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True)


@contextmanager
def _computing_plainly() -> Iterator[None]:
    """Compute in fp32 and without torch's fused transformer layers, which cannot be exported."""
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    """Undo the draws of the block. A module's `forward` may make some even in eval mode."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
