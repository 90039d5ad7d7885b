from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

import recil
from recil.config.resolve import resolve_settings
from recil.learning import Task
from recil.training import engine, graphs
from tests.support.learning import FAST, ONE_EPOCH, learn, new_method
from tests.support.runs import series, small_run

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("options", "in_hardware", "expected"),
    [
        ({}, True, "bf16"),
        ({}, False, "fp32"),
        ({"precision": "fp32"}, True, "fp32"),
        ({"profile": "paper"}, True, "fp32"),
    ],
)
def test_the_precision_follows_the_hardware(options, in_hardware, expected, monkeypatch):
    monkeypatch.setattr(engine, "has_bf16", lambda device: in_hardware)
    assert engine.with_precision(resolve_settings("exp1", options), CPU).precision == expected


def test_the_reference_engine_refuses_bf16():
    with pytest.raises(recil.InputError, match="computes in fp32"):
        recil.run("exp1", engine="reference", precision="bf16")


def test_bf16_learns_the_same_classes_for_the_same_flops(photos):
    runs = [
        small_run(photos, [2, 2], method="replay", epoch_scale=0.1, precision=precision)
        for precision in ("fp32", "bf16")
    ]
    assert [series(run, "accuracy/top1") for run in runs] == [[100, 100]] * 2
    assert series(runs[0], "flops/train") == series(runs[1], "flops/train")


@pytest.fixture
def replays(monkeypatch):
    """CUDA's capture, imitated: a replay reads fixed inputs and overwrites fixed gradients."""
    count = []

    def capture(self, batch, real=graphs.Graphed._capture):
        def captured(work, device):
            fixed = [torch.zeros_like(parameter) for parameter in self._parameters]
            for parameter, gradient in zip(self._parameters, fixed, strict=True):
                parameter.grad = gradient

            def replay():
                count.append(1)
                assert all(p.grad is g for p, g in zip(self._parameters, fixed, strict=True))
                torch._foreach_zero_(fixed)
                return work()

            return replay

        monkeypatch.setattr(graphs, "_captured", captured)
        real(self, batch)

    monkeypatch.setattr(graphs.Graphed, "_capture", capture)
    monkeypatch.setattr(graphs, "_on_a_side_stream", lambda work, device: work())
    monkeypatch.setattr(graphs, "LEAST_STEPS", 10)
    return count


def test_replayed_steps_train_the_same_weights(replays):
    states = []
    for with_graphs in (False, True):
        training = replace(
            ONE_EPOCH, epoch_scale=0.03, engine=replace(FAST, with_graphs=with_graphs)
        )
        method = new_method("podnet")
        for task in (Task(0, (5, 5)), Task(2, (5, 5, 6))):  # each epoch ends in a shorter batch
            learn(method, task, training)
        states.append(method.state())
    assert len(replays) == 2 * (5 * 2 - graphs.WARM_UP_STEPS)
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_capture_that_fails_is_a_warning_and_changes_no_weight(monkeypatch, logged):
    monkeypatch.setattr(graphs, "_captured", Mock(side_effect=RuntimeError("not capturable")))
    monkeypatch.setattr(graphs, "_on_a_side_stream", lambda work, device: work())
    monkeypatch.setattr(graphs, "LEAST_STEPS", 10)
    states = []
    for with_graphs in (False, True):
        engine = replace(FAST, with_graphs=with_graphs)
        method = new_method("podnet")
        learn(method, Task(0, (5, 5)), replace(ONE_EPOCH, epoch_scale=0.03, engine=engine))
        states.append(method.state())
    assert "without a CUDA graph: not capturable" in logged()
    torch.testing.assert_close(*states, rtol=0, atol=0)
