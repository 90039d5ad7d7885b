"""Every method's training step suits a GPU and a CUDA graph, as far as a CPU can show.

The step runs on the `meta` device, where tensors have no values. A tensor that stays on the CPU
would fail on a GPU. Reading a value would make the CPU wait, and break a graph, as a random number
would.
"""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from recil.config.presets import BUILT_IN_METHODS
from recil.learning import Batch, Objective, Task
from recil.learning.plan import total
from recil.training.execute import phases_of
from recil.training.loop import prepare_modules, with_all_frozen
from tests.support.learning import TRANSFORMER_METHODS, learn, new_method

TASKS = [Task(0, (5, 5)), Task(2, (5, 5, 6)), Task(3, (5, 5, 6, 4, 4))]


class UnfitForGpuError(Exception):
    pass


class RefusingWhatBreaksAGraph(TorchDispatchMode):
    def __init__(self, allows_random):
        super().__init__()
        self.allows_random = allows_random

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf)]
        if any(tensor.device.type == "cpu" and tensor.dim() > 0 for tensor in tensors):
            raise UnfitForGpuError(f"{operator} takes a tensor on the CPU")
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags):
            is_by_position = operator is torch.ops.aten.index.Tensor and not any(
                tensor.dtype == torch.bool for tensor in tensors
            )
            if not is_by_position:
                raise UnfitForGpuError(f"{operator} reads a tensor's values")
        if torch.Tag.nondeterministic_seeded in operator.tags and not self.allows_random:
            raise UnfitForGpuError(f"{operator} draws random numbers")
        return operator(*arguments, **(options or {}))


@pytest.fixture(autouse=True)
def without_autocast(monkeypatch):
    """It knows no `meta` device."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())


def take_step(method, objective, allows_random=False):
    groups = prepare_modules(method, objective)
    images = torch.empty(4, 3, 16, 16, device="meta")
    labels = torch.empty(4, dtype=torch.int64, device="meta")
    with RefusingWhatBreaksAGraph(allows_random):
        batch = with_all_frozen(Batch(images, labels, {}, ids=labels), objective)
        total(objective.loss(batch)).backward()
    parameters = [parameter for group in groups for parameter in group.parameters]
    assert any(parameter.grad is not None for parameter in parameters)


def method_with_phases(name):
    can_tune = new_method(name).Settings.declares("tune")
    return new_method(name, tune=True) if can_tune else new_method(name)


@pytest.mark.parametrize("name", [name for name in BUILT_IN_METHODS if name != "simplecil"])
def test_each_phases_step_suits_a_gpu(name):
    method = method_with_phases(name)
    step_count = 0
    for task in TASKS[:1] if method.always_joint else TASKS:
        learn(method, task)  # a loss may need what the steps leave
        on_meta = deepcopy(method).to("meta")
        for phase in phases_of(on_meta, task):
            # A transformer has dropout, and never gets a graph.
            take_step(on_meta, phase.bind(task), allows_random=name in TRANSFORMER_METHODS)
            step_count += 1
    assert step_count > 0


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        (lambda logits: logits * torch.ones(2), "on the CPU"),
        (lambda logits: logits / logits.max().item(), "reads a tensor's values"),
        (lambda logits: logits[logits > 0], "reads a tensor's values"),
        (lambda logits: logits + torch.randn_like(logits), "random numbers"),
    ],
)
def test_the_check_notices_a_mistake(mistake, fault):
    method = new_method("finetune")
    method.grow(TASKS[0])
    network = method.to("meta").network
    objective = Objective(network, lambda batch: mistake(network(batch.images).logits).sum())
    with pytest.raises(UnfitForGpuError, match=fault):
        take_step(method, objective)
