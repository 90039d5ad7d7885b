"""What only a GPU can show. `make test-gpu` runs it, on the GPU that TEST_DEVICE names.

It downloads nothing. With TEST_DEVICE=cpu, the tests themselves can be tried without a GPU.
"""

import os
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pynvml
import pytest
import torch

import recil
from recil.config.presets import BUILT_IN_METHODS
from recil.doctor.gpu_trial import (
    MAX_LOSS_GAP,
    SHORT_TRIAL,
    graph_uses,
    loss_gap,
    trial_run,
    without_tf32,
)
from recil.energy.nvml import gpu_is_shared, gpu_power_limit_w
from recil.energy.sources import open_meter
from recil.training import cuda_graphs
from recil.training.device import choose_device, finish_queued_work, gpu_uuids, start_device
from recil.training.engine import has_bf16
from recil.training.loader import to_device
from tests.support.photos import write_photos
from tests.support.runs import backbone_options, series

pytestmark = pytest.mark.gpu

DEVICE = os.environ.get("TEST_DEVICE", "cuda")
# Six of 48 validation photos. A network trained so briefly has many close calls.
MAX_ACCURACY_GAP = 12.6
MAX_LOSS_GAP_IN_BF16 = 0.06

needs_cuda = pytest.mark.skipif(DEVICE == "cpu", reason="it needs a GPU")


@pytest.fixture(scope="module", autouse=True)
def device():
    return start_device(choose_device(DEVICE))


def run_on_gpu(**options):
    return trial_run(Path.cwd(), device=DEVICE, **options)


def assert_learns_alike(run, control, max_loss_gap, title):
    gap = loss_gap(run, control)
    print(f"\n{title}: losses within {gap:.2%}")
    assert gap <= max_loss_gap
    control_accuracies = series(control, "accuracy/top1")
    assert series(run, "accuracy/top1") == pytest.approx(control_accuracies, abs=MAX_ACCURACY_GAP)
    assert (run.folder / "model.onnx").exists(), run.results.tasks[-1].flags


@pytest.mark.parametrize("method", [name for name in BUILT_IN_METHODS if name != "ease"])
@without_tf32()
def test_each_engine_and_precision_agrees_with_the_cpu_with_and_without_graphs(
    method, device, monkeypatch
):
    monkeypatch.setattr(cuda_graphs, "LEAST_STEPS", cuda_graphs.WARM_UP_STEPS + 2)
    options = SHORT_TRIAL | {"method": method} | backbone_options(method)
    on_cpu = trial_run(Path.cwd(), **options, engine="reference", device="cpu")
    reference = run_on_gpu(**options, engine="reference")
    assert_learns_alike(reference, on_cpu, MAX_LOSS_GAP, f"{method}, reference, beside the CPU")

    max_gaps = {"fp32": MAX_LOSS_GAP, "bf16": MAX_LOSS_GAP_IN_BF16}
    for precision in ("fp32", "bf16") if has_bf16(device) else ("fp32",):
        title = f"{method}, fast, {precision}"
        eager = run_on_gpu(**options, precision=precision, cuda_graphs=False)
        assert_learns_alike(eager, on_cpu, max_gaps[precision], f"{title}, beside the CPU")
        graphed = run_on_gpu(**options, precision=precision, cuda_graphs=True)
        assert_learns_alike(graphed, eager, max_gaps[precision], f"{title}, with graphs")

        if (
            device.type == "cuda"
            and graphed.results.tasks[0].phases
            and not backbone_options(method)
        ):
            assert "replayed" in graph_uses(graphed)
            assert graph_uses(graphed) <= {"replayed", "too short"}


def test_ease_runs():
    """Its dropout draws other numbers on a GPU, so its losses cannot be compared."""
    run = run_on_gpu(**SHORT_TRIAL, method="ease", **backbone_options("ease"))
    assert (run.folder / "model.onnx").exists(), run.results.tasks[-1].flags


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


@needs_cuda
def test_nvml_follows_a_known_load(device):
    """Matrix products for none, half and all of the time. The counter must match the power."""
    (uuid,) = gpu_uuids(device)
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    matrix = torch.randn(4096, 4096, device=device)

    def load(busy_share, seconds):
        powers_w = []
        started_s = time.monotonic()
        while (elapsed_s := time.monotonic() - started_s) < seconds:
            if elapsed_s % 1 < busy_share:
                matrix @ matrix
                finish_queued_work(device)
            else:
                time.sleep(0.02)
            powers_w.append((elapsed_s, pynvml.nvmlDeviceGetPowerUsage(handle) / 1000))
        times_s, watts = zip(*powers_w, strict=True)
        return np.trapezoid(watts, times_s) / (times_s[-1] - times_s[0])

    counted_w = {}
    with closing(open_meter("nvml", [uuid])) as meter:
        for busy_share in (0, 0.5, 1):
            load(busy_share, seconds=3)  # for the clocks to settle
            before_j = meter.read().counter_j
            sampled_w = load(busy_share, seconds=6)
            counted_w[busy_share] = (meter.read().counter_j - before_j) / 6
            print(f"\nNVML, busy for {busy_share:.0%}: {counted_w[busy_share]:.0f} W")
            assert counted_w[busy_share] == pytest.approx(sampled_w, rel=0.15)

    assert counted_w[0] + 10 < counted_w[0.5] < counted_w[1] - 10
    assert counted_w[1] < 1.1 * gpu_power_limit_w(uuid)
    assert not gpu_is_shared(uuid), "another program computes on the GPU"


@needs_cuda
def test_a_tracked_window_waits_for_the_gpu_and_exports_from_it(device):
    network = torch.nn.Linear(8192, 8192, device=device)
    images = torch.randn(8192, 8192, device=device)
    with recil.track("mine", meter="nvml", baseline_watts=0) as run, torch.no_grad():
        with run.task(2):
            for _ in range(100):  # these are only queued
                network(images)
        is_idle = torch.cuda.current_stream(device).query()
        run.log(model=network, example=images)

    assert is_idle
    metrics = run.results.tasks[0].metrics
    assert metrics["energy/gross_kwh"] > 0
    assert metrics["flops/inference"] == 2 * 8192 * 8192
    assert network.weight.device == device


@needs_cuda
def test_pinning_a_batch_keeps_one_core_busy_at_most(device):
    pixels = torch.zeros(16, 224, 224, 3, dtype=torch.uint8)
    started_s = time.monotonic()
    started_cpu_s = time.process_time()
    for _ in range(200):
        to_device(pixels, device)
        time.sleep(0.005)
    assert time.process_time() - started_cpu_s < time.monotonic() - started_s


@needs_cuda
def test_a_run_records_tf32(device):
    run = run_on_gpu(**SHORT_TRIAL, engine="reference")
    assert run.results.environment["tf32"] == (torch.cuda.get_device_capability(device)[0] >= 8)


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


@needs_cuda
def test_a_sweep_meters_its_cells_and_shares_their_first_task():
    """The cells are forked, which CUDA survives only if their parent has not started it."""
    options = {"increments": "4,2", "baseline_seconds": 2, "inference_seconds": 1, "out": "sweep"}
    sweep = recil.sweep("custom", method=["icarl", "wa"], device=DEVICE, meter="nvml", **options)
    assert not sweep.faults

    first, second = sweep.runs
    assert second.results.tasks[0].shared_with == first.results.name
    for task in first.results.tasks + second.results.tasks:
        assert task.metrics["energy/gross_kwh"] > 0
