"""What only a GPU can show. `make test-gpu` runs it, on the GPU that TEST_DEVICE names."""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest
import torch

import recil
from recil.config.presets import BUILT_IN_METHODS
from recil.doctor.gpu_trial import LONG, MOST_LOSS_GAP, SHORT, loss_gap, trial_run, without_tf32
from recil.energy.nvml import gpu_is_shared
from recil.energy.sources import open_meter
from recil.training.device import choose_device, finish_queued_work, gpu_uuid, start_device
from tests.support.photos import write_photos
from tests.support.runs import series

pytestmark = pytest.mark.gpu
DEVICE = os.environ.get("TEST_DEVICE", "cuda")
# Six of 48 validation photos. A network trained so briefly has many close calls.
MOST_ACCURACY_GAP = 12.6


@pytest.fixture(scope="module", autouse=True)
def device():
    return start_device(choose_device(DEVICE))


def run(**options):
    return trial_run(Path.cwd(), **{"device": DEVICE} | options)


@pytest.mark.parametrize("method", BUILT_IN_METHODS)
@without_tf32()
def test_both_engines_agree_with_the_cpu_and_export(method):
    on_cpu = run(**SHORT, method=method, engine="reference", device="cpu")
    for engine in ("reference", "fast"):
        on_gpu = run(**SHORT, method=method, engine=engine)
        print(f"\n{method}, {engine}: losses within {loss_gap(on_gpu, on_cpu):.2%} of the CPU's")
        assert loss_gap(on_gpu, on_cpu) <= MOST_LOSS_GAP
        accuracies = series(on_cpu, "accuracy/top1")
        assert series(on_gpu, "accuracy/top1") == pytest.approx(accuracies, abs=MOST_ACCURACY_GAP)
        assert (on_gpu.folder / "model.onnx").exists(), on_gpu.results.tasks[-1].flags


@pytest.mark.parametrize("method", ["icarl", "podnet"])
@without_tf32()
def test_a_graph_trains_as_single_kernels_do(method, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda one: replays.append(replay(one)))
    graphed, eager = (run(**LONG | {"method": method}, cuda_graphs=on) for on in (True, False))
    assert loss_gap(graphed, eager) <= MOST_LOSS_GAP
    assert len(replays) > 180  # in both tasks, of which the second has a teacher


@without_tf32()
def test_a_resumed_run_goes_on_as_an_unbroken_one():
    def interrupt(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trial_run(Path.cwd(), interrupt, **SHORT, device=DEVICE, out="broken")
    resumed, whole = recil.resume("broken"), run(**SHORT)
    print(f"\nresumed: losses within {loss_gap(resumed, whole):.4%}")
    assert loss_gap(resumed, whole) <= MOST_LOSS_GAP


def test_the_exported_model_answers_as_the_gpu_did():
    for split, count in (("train", 20), ("val", 10)):
        write_photos(Path("data", split), dict.fromkeys("abcd", count))
    learned = run(data="data", profile="quick", increments="2,2", lr=0.02, precision="auto")
    accuracy = recil.evaluate(learned.folder, "data/val").accuracy
    assert accuracy == pytest.approx(series(learned, "accuracy/top1")[-1], abs=2.6)
    assert accuracy > 50


def test_nvml_sees_this_gpus_load(device):
    def watts_during(work):
        before, started_s = meter.read(), time.monotonic()
        while time.monotonic() < started_s + 4:
            work()
            finish_queued_work(device)
        return (meter.read().counter_j - before.counter_j) / (time.monotonic() - started_s)

    matrix = torch.randn(4096, 4096, device=device)
    with closing(open_meter("nvml", gpu_uuid(device))) as meter:
        time.sleep(3)  # for the clocks to fall after the test before
        idle_w, busy_w = (
            watts_during(lambda: time.sleep(0.1)),
            watts_during(lambda: matrix @ matrix),
        )
    print(f"\nNVML: {idle_w:.0f} W idle, {busy_w:.0f} W busy")
    assert 1 < idle_w < busy_w < 1500
    assert not gpu_is_shared(gpu_uuid(device)), "another program computes on the GPU"


def test_the_speed_of_each_engine():
    task = {"backbone": "resnet18", "image_size": 224, "batch_size": 16, "epoch_scale": 0.06}
    ways = {
        "reference": {"engine": "reference"},
        "fast, fp32, no graph": {"cuda_graphs": False},
        "fast, fp32": {},
        "fast, bf16 where the GPU has it": {"precision": "auto"},
    }
    runs = {name: run(**task, increments="4,2", lr=0.01, **way) for name, way in ways.items()}
    seconds = {name: sum(series(one, "time/train_s")) for name, one in runs.items()}
    for name, own_s in seconds.items():
        print(f"\nPODNet, {name}: {own_s:.1f} s, {seconds['reference'] / own_s:.2f} times as fast")
        first = runs[name].results.tasks[0].phases[0].total_loss
        assert first[-1] < first[0]


def test_a_sweep_meters_its_cells_and_shares_their_first_task():
    """The cells are forked, which CUDA survives only if their parent has not started it."""
    options = {"increments": "4,2", "baseline_seconds": 2, "inference_seconds": 1, "out": "sweep"}
    sweep = recil.sweep("custom", method=["icarl", "wa"], device=DEVICE, meter="nvml", **options)
    assert not sweep.faults
    first, second = (one.results for one in sweep.runs)
    assert second.tasks[0].shared_with == first.name
    assert all(task.metrics["energy/gross_kwh"] > 0 for task in (*first.tasks, *second.tasks))
