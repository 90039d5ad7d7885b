from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

import recil
from recil.config.resolve import resolve_settings
from recil.learning import Task
from recil.training import cuda_graphs, engine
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
    in_fp32 = small_run(photos, [2, 2], method="replay", epoch_scale=0.1, precision="fp32")
    in_bf16 = small_run(photos, [2, 2], method="replay", epoch_scale=0.1, precision="bf16")
    assert series(in_fp32, "accuracy/top1") == [100, 100]
    assert series(in_bf16, "accuracy/top1") == [100, 100]
    assert series(in_bf16, "flops/train") == series(in_fp32, "flops/train")


@pytest.fixture
def graphs_on_the_cpu(monkeypatch):
    """Let even a short phase on the CPU try to capture a graph."""
    monkeypatch.setattr(cuda_graphs, "_on_a_side_stream", lambda work, device: work())
    monkeypatch.setattr(cuda_graphs, "LEAST_STEPS", 10)


@pytest.fixture
def count_replay(graphs_on_the_cpu, monkeypatch):
    """Imitate CUDA's capture: a replay reads static inputs and overwrites static gradients.

    Return a mock that each replay calls.
    """
    count_replay = Mock()
    real_capture = cuda_graphs.GraphedBackward._capture

    def capture(backward, batch):
        parameters = backward._parameters

        def captured(work, device):
            for parameter in parameters:
                parameter.grad = torch.zeros_like(parameter)
            static_gradients = [parameter.grad for parameter in parameters]

            def replay():
                count_replay()
                for parameter, gradient in zip(parameters, static_gradients, strict=True):
                    assert parameter.grad is gradient
                    gradient.zero_()
                return work()

            return replay

        monkeypatch.setattr(cuda_graphs, "_captured", captured)
        real_capture(backward, batch)

    monkeypatch.setattr(cuda_graphs.GraphedBackward, "_capture", capture)
    return count_replay


def state_after(tasks, with_graphs):
    """Return PODNet's state after five epochs on each task."""
    training = replace(ONE_EPOCH, epoch_scale=0.03, engine=replace(FAST, with_graphs=with_graphs))
    method = new_method("podnet")
    for task in tasks:
        learn(method, task, training)
    return method.state()


def test_replayed_steps_train_the_same_weights(count_replay):
    tasks = [Task(0, (5, 5)), Task(2, (5, 5, 6))]  # each epoch has two full batches and a short one
    eager = state_after(tasks, with_graphs=False)
    graphed = state_after(tasks, with_graphs=True)
    assert count_replay.call_count == len(tasks) * (5 * 2 - cuda_graphs.WARM_UP_STEPS)
    torch.testing.assert_close(graphed, eager, rtol=0, atol=0)


def test_a_capture_that_fails_is_a_warning_and_changes_no_weight(
    graphs_on_the_cpu, monkeypatch, logged
):
    monkeypatch.setattr(cuda_graphs, "_captured", Mock(side_effect=RuntimeError("not capturable")))
    tasks = [Task(0, (5, 5))]
    eager = state_after(tasks, with_graphs=False)
    after_failure = state_after(tasks, with_graphs=True)
    assert "without a CUDA graph: not capturable" in logged()
    torch.testing.assert_close(after_failure, eager, rtol=0, atol=0)


def fail_to_capture(work, device):
    raise RuntimeError("not capturable")


@pytest.mark.parametrize(
    ("name", "stand_in", "graph_use", "is_flagged"),
    [
        ("_captured", lambda work, device: work, "replayed", False),
        ("_captured", fail_to_capture, "failed", True),
        ("_has_room_for_two_steps", lambda device: False, "no memory", True),
        ("LEAST_STEPS", 1000, "too short", False),
    ],
)
def test_the_record_says_what_has_become_of_the_graph(
    name, stand_in, graph_use, is_flagged, graphs_on_the_cpu, photos, monkeypatch
):
    with_graphs = replace(FAST, with_graphs=True)
    monkeypatch.setattr("recil.training.setup.engine_for", lambda *_: with_graphs)
    monkeypatch.setattr(cuda_graphs, name, stand_in)

    results = small_run(photos, [2], method="finetune", epoch_scale=0.05, lr=1e-4).results

    (task,) = results.tasks
    assert [phase.cuda_graph for phase in task.phases] == [graph_use]
    assert any("CUDA graph" in flag for flag in task.flags) == is_flagged
    assert results.environment["tf32"] is False
