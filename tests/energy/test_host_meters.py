import time

import psutil
import pynvml
import pytest

from recil.energy import sources
from recil.energy.estimate import EstimateCounter
from recil.energy.meter import MeterError
from recil.energy.nvml import open_gpu_counter
from recil.energy.rapl import RaplCounter
from recil.energy.utilisation import CpuTime
from recil.errors import InputError


def zone(folder, number, name, energy_uj):
    path = folder / f"intel-rapl:{number}"
    path.mkdir(exist_ok=True)
    for file, value in {"name": name, "energy_uj": energy_uj, "max_energy_range_uj": 10**8}.items():
        (path / file).write_text(f"{value}\n")


def test_rapl_counts_each_package_once_and_through_a_wrap(tmp_path):
    names = {0: "psys", 1: "package-0-die-0", 2: "package-0-die-1", "1:0": "core", 3: "package-1"}
    for number, name in names.items():
        zone(tmp_path, number, name, 90_000_000)
    counter = RaplCounter([tmp_path / "masked", tmp_path])
    for number, name in names.items():
        zone(tmp_path, number, name, 5_000_000 if number == 3 else 92_000_000)
    assert counter.joules() == 2 + 15


def test_rapl_adds_intels_dies_and_the_memory(tmp_path):
    names = {
        0: "package-0-die-0",
        "0:0": "dram",
        "0:1": "core",
        1: "package-0-die-1",
        "1:0": "dram",
    }
    for place, (number, name) in enumerate(names.items()):
        zone(tmp_path, number, name, place)
    counter = RaplCounter([tmp_path])
    for place, (number, name) in enumerate(names.items()):
        zone(tmp_path, number, name, place + 2**place * 1_000_000)
    assert counter.joules() == 1 + 2 + 8 + 16


def test_a_failed_rapl_read_is_not_a_wrap(tmp_path):
    zone(tmp_path, 0, "package-0", 1_000_000)
    counter = RaplCounter([tmp_path])
    zone(tmp_path, 0, "package-0", "")
    with pytest.raises(MeterError):
        counter.joules()
    zone(tmp_path, 0, "package-0", 4_000_000)
    assert counter.joules() == 3


def test_rapl_set_back_by_sleep_is_not_a_wrap(tmp_path):
    zone(tmp_path, 0, "package-0", 90_000_000)
    counter = RaplCounter([tmp_path])
    zone(tmp_path, 0, "package-0", 1_000_000)
    (tmp_path / "intel-rapl:0/max_energy_range_uj").write_text("262143328850")
    assert counter.joules() == 0


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: uuid)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", {"GPU-b": 7500}.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", lambda handle: 150_000)
    return monkeypatch


def test_nvml_reads_the_counter_of_the_gpu_in_use(driver):
    assert open_gpu_counter("GPU-b").joules() == 7.5


def test_nvml_integrates_power_where_there_is_no_counter(driver):
    driver.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", unsupported)
    clock = [0.0]
    driver.setattr("recil.energy.nvml.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    counter = open_gpu_counter("GPU-b")
    clock[0] = 1.5
    deadline_s = time.monotonic() + 10
    while not counter.joules() and time.monotonic() < deadline_s:
        time.sleep(0.05)
    counter.close()
    assert counter.joules() == 225

    driver.setattr(pynvml, "nvmlDeviceGetPowerUsage", unsupported)
    with pytest.raises(MeterError, match="neither energy nor power"):
        open_gpu_counter("GPU-b")


def test_the_estimate_by_hand(monkeypatch):
    monkeypatch.setattr(psutil, "cpu_count", lambda: 10)
    monkeypatch.setattr(CpuTime, "now", iter([CpuTime(50, 0), CpuTime(550, 0)]).__next__)
    clock = type("Clock", (), {"monotonic": iter([0, 100]).__next__})
    monkeypatch.setattr("recil.energy.estimate.time", clock)
    # Half load on a CPU of 40 W is 4 + 18 W. The memory adds 10 W.
    assert EstimateCounter().joules() == pytest.approx(100 * 32)


def test_auto_takes_what_the_machine_has(driver, tmp_path):
    driver.setattr(sources, "RaplCounter", lambda: RaplCounter([tmp_path]))
    told = []
    assert sources.open_meter("auto", None, told.append).source == "estimate"
    assert "no RAPL counters" in told[0]
    zone(tmp_path, 0, "package-0", 1)
    assert sources.open_meter("auto", "GPU-b", told.append).source == "nvml+rapl"
    with pytest.raises(InputError, match="does not run on a GPU"):
        sources.open_meter("nvml", None, told.append)
