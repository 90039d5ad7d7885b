from contextlib import suppress
from unittest.mock import Mock

import pynvml
import pytest
import torch

import recil
from recil import host
from recil.energy.nvml import gpu_power_limit_w
from recil.energy.sources import open_meter
from recil.errors import InputError
from recil.recording.conditions import describe_environment
from recil.runs.folder import Run
from recil.studies import process
from recil.training import cuda_graphs
from recil.training.device import choose_device, gpu_of, start_device, uses_tf32
from recil.training.loader import to_device
from tests.support.fake_gpu import FakeGpus, failing
from tests.support.fake_plug import FakePlug
from tests.support.runs import SMALL, around_tasks, small_run

# PCI vendor ids
INTEL = "0x8086"
NVIDIA = "0x10de"


@pytest.fixture
def gpus(monkeypatch):
    return FakeGpus(monkeypatch)


@pytest.fixture
def unusable(gpus):
    gpus.in_torch(is_available=lambda: False)
    return gpus


def put_card_on_the_bus(monkeypatch, folder, vendor):
    card = folder / "pci/0000:01:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text(f"{vendor}\n")
    (card / "class").write_text("0x030200\n")
    monkeypatch.setattr(host, "_PCI_DEVICES", folder / "pci")


@pytest.mark.parametrize(
    "code", [pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED]
)
def test_without_a_gpu(code, unusable, monkeypatch, tmp_path):
    put_card_on_the_bus(monkeypatch, tmp_path, INTEL)
    unusable.in_nvml(Init=failing(code))
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="no CUDA device"):
        choose_device("cuda")


def test_a_card_without_the_drivers_library_stops_the_run(unusable, monkeypatch, tmp_path):
    put_card_on_the_bus(monkeypatch, tmp_path, NVIDIA)
    unusable.in_nvml(Init=failing(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    with pytest.raises(InputError, match=r"--gpus all, or give --device cpu"):
        choose_device("auto")
    assert choose_device("cpu").type == "cpu"


@pytest.mark.parametrize(("capability", "is_tf32"), [((7, 5), False), ((8, 6), True)])
def test_tf32_is_known_from_ampere_on(capability, is_tf32, gpus):
    gpus.in_torch(get_device_capability=lambda device: capability)
    assert uses_tf32(torch.device("cuda", 0)) == is_tf32
    assert not uses_tf32(torch.device("cpu"))


def test_a_batch_is_pinned_without_an_operation_of_torchs(monkeypatch):
    """Any of those would wake its threads."""
    pixels = torch.randint(0, 256, (2, 4, 4, 3), dtype=torch.uint8)
    pinned = torch.zeros_like(pixels)
    monkeypatch.setattr(torch, "empty", lambda shape, dtype, pin_memory: pinned)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, non_blocking: tensor)

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert to_device(pixels, torch.device("cuda")) is pinned
    assert not [event.name for event in profile.events() if "copy" in event.name]
    assert torch.equal(pinned, pixels)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "mismatch, as after an upgrade"),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "not loaded"),
        (pynvml.NVML_ERROR_GPU_IS_LOST, "GPU is lost"),
    ],
)
def test_a_broken_driver_stops_the_run(code, cause, unusable, monkeypatch, tmp_path, photos):
    put_card_on_the_bus(monkeypatch, tmp_path, NVIDIA)
    unusable.in_nvml(Init=failing(code))
    with pytest.raises(InputError, match=rf"{cause}.*\nReboot.*--device cpu"):
        small_run(photos, [2], device="auto")
    assert choose_device("cpu").type == "cpu"


def test_an_old_driver_is_named_with_the_one_that_torch_needs(unusable):
    with pytest.raises(InputError, match=r"CUDA 13, and driver 570.86.15 has 12.8.\n.*driver 580"):
        choose_device("auto")


@pytest.mark.parametrize("value", ["", "-1"])
def test_hidden_gpus_mean_the_cpu(value, unusable, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES hides"):
        choose_device("cuda")


def test_only_the_chosen_gpu_is_woken_and_only_when_it_is_started(gpus):
    device = choose_device("cuda:1")
    assert gpu_of(device).uuids == ("GPU-uuid1",)
    assert gpus.contexts == set()

    set_device = Mock()
    gpus.in_torch(set_device=set_device)
    start_device(device)
    set_device.assert_called_once_with(device)
    assert gpus.contexts == {1}
    assert torch.backends.cudnn.deterministic


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("no kernel image is available for execution on the device", r"sm_61.*sm_80.*\nInstall"),
        ("CUDA-capable device(s) is/are busy or unavailable", r"busy.*\nEnd the programs"),
    ],
)
def test_a_gpu_that_does_not_compute_says_why(fault, words, gpus):
    gpus.fault = fault
    with pytest.raises(InputError, match=words):
        start_device(choose_device("auto"))


def test_a_gpu_that_is_too_old_is_refused_without_a_context(gpus):
    gpus.in_torch(get_arch_list=lambda: ["sm_75", "sm_100a", "compute_120"])
    with pytest.raises(InputError, match=r"sm_61.*sm_75.*\nInstall.*index cu126"):
        choose_device("auto")
    assert not gpus.contexts


def test_a_sweep_leaves_the_gpu_to_its_cells(gpus, photos, monkeypatch):
    processes_by_cell = []

    def cell(*_, **__):
        processes_by_cell.append(pynvml.nvmlDeviceGetComputeRunningProcesses(0))
        return "It was not started."

    monkeypatch.setattr(process.CellProcesses, "run", cell)
    options = {**SMALL, "device": "cuda", "data": photos, "increments": "2", "seed": [1, 2]}
    with suppress(recil.RecilError):
        recil.sweep("custom", **options)
    assert processes_by_cell == [[], []]


@pytest.mark.rehearses
@pytest.mark.parametrize(("is_woken_before", "baseline_w"), [(False, 60), (True, 100)])
def test_the_baseline_comes_before_the_cuda_context(
    is_woken_before, baseline_w, gpus, photos, monkeypatch, logged, tmp_path
):
    def stop(setup):
        assert gpus.contexts == {0}
        raise KeyboardInterrupt

    monkeypatch.setattr("recil.experiments.pipeline.measure_pace", stop)
    gpus.contexts = {0} if is_woken_before else set()
    with (
        FakePlug(1, lambda _: 60 + 40 * len(gpus.contexts)) as plug,
        pytest.raises(KeyboardInterrupt),
    ):
        small_run(photos, [2], device="cuda", meter=plug.url, baseline_seconds=1)
    text = logged()
    assert f"Idle power: {baseline_w}.0 W" in text
    assert ("includes a CUDA context" in text) == is_woken_before
    is_stored = any((tmp_path / "home/baselines").iterdir())
    assert is_stored == (not is_woken_before)


def test_the_power_settings_are_recorded(gpus, monkeypatch, tmp_path):
    (tmp_path / "cpu0/cpufreq").mkdir(parents=True)
    (tmp_path / "cpu0/cpufreq/scaling_governor").write_text("powersave\n")
    monkeypatch.setattr(host, "_CPUS", tmp_path)
    recorded = describe_environment({}, gpu_of(choose_device("cuda:1")))
    assert recorded["cpu_governor"] == "powersave"
    assert recorded["gpu_power_limit_w"] == 151


def test_a_mig_slice_is_found_and_said_to_have_no_power(gpus):
    gpus.prefix = "MIG"
    unsupported = failing(pynvml.NVML_ERROR_NOT_SUPPORTED)
    gpus.in_nvml(DeviceGetTotalEnergyConsumption=unsupported, DeviceGetPowerUsage=unsupported)
    (uuid,) = gpu_of(choose_device("cuda")).uuids
    assert gpu_power_limit_w(uuid) == 150
    with pytest.raises(InputError, match="MIG slice"):
        open_meter("nvml", [uuid])


@pytest.mark.parametrize(("free_gb", "has_room"), [(3.1, True), (2.9, False)])
def test_no_graph_is_made_where_a_short_batch_would_not_fit_beside_it(free_gb, has_room, gpus):
    gpus.in_torch(
        mem_get_info=lambda device: (free_gb * 1e9, 8e9),
        memory_reserved=lambda device: 4e9,
        memory_allocated=lambda device: 1e9,
    )
    assert cuda_graphs._has_room_for_two_steps(torch.device("cuda", 0)) == has_room


def run_out_of_gpu_memory(number):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 196.00 MiB.")


def run_out_of_main_memory(number):
    torch.empty(2**55)


@pytest.mark.parametrize(
    ("exhaust", "place"), [(run_out_of_gpu_memory, "GPU"), (run_out_of_main_memory, "machine")]
)
def test_a_lack_of_memory_names_the_settings_to_lower(exhaust, place, photos, tmp_path):
    words = f"{place} ran out of memory.\n.*--batch-size, --image-size"
    with around_tasks(exhaust):
        with pytest.raises(recil.RecilError, match=words):
            small_run(photos, [2], method="finetune", out="run")
        with pytest.raises(recil.RecilError, match=words):
            recil.resume("run")
    assert Run.open(tmp_path / "run").results.status == "failed"
