"""A user's method is resumed with all its tensors, or is stopped before it trains."""

import pickle
import re
from pathlib import Path

import pytest
import torch

import recil
from recil.errors import InputError
from recil.learning import Task
from recil.learning.state import LAYOUT
from tests.support.commands import CHECKOUT
from tests.support.learning import learn, new_method
from tests.support.runs import interrupted_run, series, small_run, weights

MANUAL = (CHECKOUT / "docs/own-methods.md").read_text()
EWC = re.search(r"```python\n((?:(?!```).)*class PlainEwc.*?)```", MANUAL, re.DOTALL)[1]
TEMPLATE = """
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch

from recil.learning import Step
from recil.methods.finetune import Finetune

CONSTANT = torch.ones(3)
STORE = {{}}


@dataclass
class Record:
    values: object


class Own(Finetune):
    shared = []

    def plan(self, task):
        def remember():
            bias = self.network.head.bias
            {statement}

        return [*super().plan(task), Step("remembering", remember)]
"""


def write_method(statement):
    Path("own.py").write_text(TEMPLATE.format(statement=statement))
    return "own.py:Own"


@pytest.mark.rehearses
def test_the_manuals_ewc_with_a_plain_dict_repeats_an_unbroken_run(photos):
    Path("ewc.py").write_text(EWC)
    unbroken = small_run(photos, [2, 2, 2], method="ewc.py:PlainEwc")
    interrupted_run(photos, [2, 2, 2], at_task=2, method="ewc.py:PlainEwc")
    resumed = recil.resume("run")

    assert resumed.results.tasks[2].phases[0].losses["penalty"][-1] > 0
    assert resumed.results.tasks[2].phases == unbroken.results.tasks[2].phases
    assert weights(resumed) == weights(unbroken)
    assert series(resumed, "accuracy/top1") == series(unbroken, "accuracy/top1")


@pytest.mark.parametrize(
    ("statement", "read"),
    [
        ("self.kept = bias + 1", lambda own: own.kept),
        ("self.kept = {'a': [(3, bias + 1)]}", lambda own: own.kept["a"][0][1]),
        ("self.kept = {bias: bias + 1}", lambda own: own.kept[own.network.head.bias]),
        ("self.kept = Record((bias + 1).numpy())", lambda own: own.kept.values),
        ("self.kept = defaultdict(list, a=(bias + 1).tolist())", lambda own: own.kept["a"]),
        ("self.kept = list((bias + 1).numpy())", lambda own: own.kept),
        ("self.register_buffer('kept', bias + 1)", lambda own: own.kept),
        ("self.network.head.kept = bias + 1", lambda own: own.network.head.kept),
    ],
)
def test_a_value_is_restored_wherever_it_is_kept(statement, read):
    name = write_method(statement)
    original = new_method(name)
    learn(original, Task(0, (4, 4)))

    restored = new_method(name)
    restored.restore([2], (4, 4), original.state())
    expected = (original.network.head.bias + 1).tolist()
    assert torch.as_tensor(read(restored)).tolist() == expected


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("self.old = deepcopy(self.network)", "old"),
        ("STORE['bias'] = bias + 1", "STORE.bias"),
        ("self.shared.append(bias + 1)", "Own.shared.0"),
        ("self.network.backbone.conv1.weight.kept = bias + 1", "conv1.weight.kept"),
        ("self.kept = defaultdict(lambda: 0, a=bias + 1)", "kept.a"),
    ],
)
@pytest.mark.rehearses
def test_what_would_be_lost_stops_the_run_before_it_trains(statement, named, photos):
    with pytest.raises(InputError, match=re.escape(named)):
        small_run(photos, [2, 2], method=write_method(statement), out="run")
    assert not Path("run").exists()


def test_a_checkpoint_cannot_name_a_function_to_call():
    class Opening:
        def __reduce__(self):
            return open, ("opened", "w")

    layout = torch.frombuffer(bytearray(pickle.dumps(Opening())), dtype=torch.uint8)
    with pytest.raises(InputError, match="The checkpoint holds"):
        new_method("finetune").restore([2], (4, 4), {LAYOUT: layout})
    assert not Path("opened").exists()


def test_a_checkpoint_leaves_out_the_teacher_and_the_weights_that_have_not_changed():
    method = new_method("wa", frozen_stages=2)
    learn(method, Task(0, (4, 4)))
    learn(method, Task(2, (4, 4, 4)))
    names = " ".join(method.state())
    assert "layer3" in names
    assert "layer2" not in names
    assert "teacher" not in names
