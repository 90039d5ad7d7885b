"""What only a GPU can show. `make test-gpu` runs it, on the GPU that TEST_DEVICE names."""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest
import torch

import recil
from recil.config.presets import BUILT_IN_METHODS
from recil.doctor.gpu_trial import (
    GRAPH_TRIAL,
    MAX_LOSS_GAP,
    SHORT_TRIAL,
    loss_gap,
    trial_run,
    without_tf32,
)
from recil.energy.nvml import gpu_is_shared
from recil.energy.sources import open_meter
from recil.training.device import choose_device, finish_queued_work, gpu_uuid, start_device
from tests.support.photos import write_photos
from tests.support.runs import series

pytestmark = pytest.mark.gpu

DEVICE = os.environ.get("TEST_DEVICE", "cuda")
# Six of 48 validation photos. A network trained so briefly has many close calls.
MAX_ACCURACY_GAP = 12.6


@pytest.fixture(scope="module", autouse=True)
def device():
    return start_device(choose_device(DEVICE))


def run_on_gpu(**options):
    return trial_run(Path.cwd(), device=DEVICE, **options)


@pytest.mark.parametrize("method", BUILT_IN_METHODS)
@without_tf32()
def test_both_engines_agree_with_the_cpu_and_export(method):
    on_cpu = trial_run(Path.cwd(), **SHORT_TRIAL, method=method, engine="reference", device="cpu")
    cpu_accuracies = series(on_cpu, "accuracy/top1")

    for engine in ("reference", "fast"):
        on_gpu = run_on_gpu(**SHORT_TRIAL, method=method, engine=engine)
        gap = loss_gap(on_gpu, on_cpu)
        print(f"\n{method}, {engine}: losses within {gap:.2%} of the CPU's")
        assert gap <= MAX_LOSS_GAP
        gpu_accuracies = series(on_gpu, "accuracy/top1")
        assert gpu_accuracies == pytest.approx(cpu_accuracies, abs=MAX_ACCURACY_GAP)
        assert (on_gpu.folder / "model.onnx").exists(), on_gpu.results.tasks[-1].flags


@pytest.mark.parametrize("method", ["icarl", "podnet"])
@without_tf32()
def test_a_graph_trains_as_single_kernels_do(method, monkeypatch):
    replays = 0
    replay = torch.cuda.CUDAGraph.replay

    def count_and_replay(graph):
        nonlocal replays
        replays += 1
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", count_and_replay)
    options = GRAPH_TRIAL | {"method": method}
    graphed = run_on_gpu(**options, cuda_graphs=True)
    eager = run_on_gpu(**options, cuda_graphs=False)
    assert loss_gap(graphed, eager) <= MAX_LOSS_GAP
    assert replays > 180  # in both tasks, of which the second has a teacher


@without_tf32()
def test_a_resumed_run_goes_on_as_an_unbroken_one():
    def interrupt(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_on_gpu(**SHORT_TRIAL, on_task=interrupt, out="broken")
    resumed = recil.resume("broken")
    unbroken = run_on_gpu(**SHORT_TRIAL)

    gap = loss_gap(resumed, unbroken)
    print(f"\nresumed: losses within {gap:.4%}")
    assert gap <= MAX_LOSS_GAP


def test_the_exported_model_answers_as_the_gpu_did():
    write_photos(Path("data/train"), dict.fromkeys("abcd", 20))
    write_photos(Path("data/val"), dict.fromkeys("abcd", 10))
    run = run_on_gpu(data="data", profile="quick", increments="2,2", lr=0.02, precision="auto")

    accuracy = recil.evaluate(run.folder, "data/val").accuracy
    assert accuracy == pytest.approx(series(run, "accuracy/top1")[-1], abs=2.6)
    assert accuracy > 50


def test_nvml_sees_this_gpus_load(device):
    def watts_during(work):
        before_j = meter.read().counter_j
        started_s = time.monotonic()
        while time.monotonic() < started_s + 4:
            work()
            finish_queued_work(device)
        return (meter.read().counter_j - before_j) / (time.monotonic() - started_s)

    matrix = torch.randn(4096, 4096, device=device)
    with closing(open_meter("nvml", gpu_uuid(device))) as meter:
        time.sleep(3)  # for the clocks to fall after the test before
        idle_w = watts_during(lambda: time.sleep(0.1))
        busy_w = watts_during(lambda: matrix @ matrix)

    print(f"\nNVML: {idle_w:.0f} W idle, {busy_w:.0f} W busy")
    assert 1 < idle_w < busy_w < 1500
    assert not gpu_is_shared(gpu_uuid(device)), "another program computes on the GPU"


def test_the_speed_of_each_engine():
    common = {
        "backbone": "resnet18",
        "image_size": 224,
        "batch_size": 16,
        "epoch_scale": 0.06,
        "increments": "4,2",
        "lr": 0.01,
    }
    variants = {
        "reference": {"engine": "reference"},
        "fast, fp32, no graph": {"cuda_graphs": False},
        "fast, fp32": {},
        "fast, bf16 where the GPU has it": {"precision": "auto"},
    }
    runs = {name: run_on_gpu(**common, **options) for name, options in variants.items()}

    reference_s = sum(series(runs["reference"], "time/train_s"))
    for name, run in runs.items():
        train_s = sum(series(run, "time/train_s"))
        print(f"\nPODNet, {name}: {train_s:.1f} s, {reference_s / train_s:.2f} times as fast")
        losses = run.results.tasks[0].phases[0].total_loss
        assert losses[-1] < losses[0]


def test_a_sweep_meters_its_cells_and_shares_their_first_task():
    """The cells are forked, which CUDA survives only if their parent has not started it."""
    options = {"increments": "4,2", "baseline_seconds": 2, "inference_seconds": 1, "out": "sweep"}
    sweep = recil.sweep("custom", method=["icarl", "wa"], device=DEVICE, meter="nvml", **options)
    assert not sweep.faults

    first, second = sweep.runs
    assert second.results.tasks[0].shared_with == first.results.name
    for task in first.results.tasks + second.results.tasks:
        assert task.metrics["energy/gross_kwh"] > 0
