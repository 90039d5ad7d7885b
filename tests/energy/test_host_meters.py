"""The counters inside the host: RAPL, NVML and the estimate."""

from contextlib import closing
from unittest.mock import Mock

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
from tests.support.metering import wait_until


def write_zone(folder, number, name, energy_uj, max_uj=100_000_000):
    zone = folder / f"intel-rapl:{number}"
    zone.mkdir(exist_ok=True)
    (zone / "name").write_text(f"{name}\n")
    (zone / "energy_uj").write_text(f"{energy_uj}\n")
    (zone / "max_energy_range_uj").write_text(f"{max_uj}\n")


def test_rapl_counts_each_package_once_and_through_a_wrap(tmp_path):
    names = {0: "psys", 1: "package-0-die-0", 2: "package-0-die-1", "1:0": "core", 3: "package-1"}
    for number, name in names.items():
        write_zone(tmp_path, number, name, 90_000_000)
    counter = RaplCounter([tmp_path / "masked", tmp_path])

    for number, name in names.items():
        write_zone(tmp_path, number, name, 92_000_000)
    write_zone(tmp_path, 3, "package-1", 5_000_000)  # it has wrapped at 100 J
    assert counter.joules() == 2 + 15


def test_rapl_adds_intels_dies_and_the_memory(tmp_path):
    zones = [  # the number, the name and the joules to add
        (0, "package-0-die-0", 1),
        ("0:0", "dram", 2),
        ("0:1", "core", 4),
        (1, "package-0-die-1", 8),
        ("1:0", "dram", 16),
    ]
    # The counters differ from the start, which shows that the dies do not share one.
    for start_uj, (number, name, _) in enumerate(zones):
        write_zone(tmp_path, number, name, start_uj)
    counter = RaplCounter([tmp_path])

    for start_uj, (number, name, rise_j) in enumerate(zones):
        write_zone(tmp_path, number, name, start_uj + rise_j * 1_000_000)
    assert counter.joules() == 1 + 2 + 8 + 16


def test_a_failed_rapl_read_is_not_a_wrap(tmp_path):
    write_zone(tmp_path, 0, "package-0", 1_000_000)
    counter = RaplCounter([tmp_path])
    write_zone(tmp_path, 0, "package-0", "")
    with pytest.raises(MeterError):
        counter.joules()
    write_zone(tmp_path, 0, "package-0", 4_000_000)
    assert counter.joules() == 3


def test_rapl_set_back_by_sleep_is_not_a_wrap(tmp_path):
    write_zone(tmp_path, 0, "package-0", 90_000_000)
    counter = RaplCounter([tmp_path])
    write_zone(tmp_path, 0, "package-0", 1_000_000, max_uj=262_143_328_850)
    assert counter.joules() == 0


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def driver(monkeypatch):
    """A driver whose `GPU-b` has used 7.5 J, and draws 150 W."""
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: uuid)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", {"GPU-b": 7500}.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", lambda handle: 150_000)


def test_nvml_reads_the_counter_of_the_gpu_in_use(driver):
    assert open_gpu_counter("GPU-b").joules() == 7.5


def test_nvml_integrates_power_where_there_is_no_counter(driver, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", unsupported)
    monotonic = Mock(return_value=0)
    monkeypatch.setattr("recil.energy.nvml.time", Mock(monotonic=monotonic))

    with closing(open_gpu_counter("GPU-b")) as counter:
        monotonic.return_value = 1.5
        wait_until(lambda: counter.joules() > 0)
    assert counter.joules() == 150 * 1.5


def test_nvml_refuses_a_gpu_that_reports_neither_energy_nor_power(driver, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", unsupported)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", unsupported)
    with pytest.raises(MeterError, match="neither energy nor power"):
        open_gpu_counter("GPU-b")


def test_the_estimate_by_hand(monkeypatch):
    # 5 of 10 threads are busy for 100 s.
    monkeypatch.setattr(psutil, "cpu_count", lambda: 10)
    monkeypatch.setattr(CpuTime, "now", Mock(side_effect=[CpuTime(50, 0), CpuTime(550, 0)]))
    monkeypatch.setattr("recil.energy.estimate.time", Mock(monotonic=Mock(side_effect=[0, 100])))
    # Half load on a CPU of 40 W is 4 + 18 W. The memory adds 10 W.
    assert EstimateCounter().joules() == pytest.approx(100 * 32)


def test_auto_takes_what_the_machine_has(driver, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "RaplCounter", lambda: RaplCounter([tmp_path]))
    messages = []
    assert sources.open_meter("auto", notify=messages.append).source == "estimate"
    assert "no RAPL counters" in messages[0]

    write_zone(tmp_path, 0, "package-0", 1)
    assert sources.open_meter("auto", gpu_uuids=["GPU-b"]).source == "nvml+rapl"


def test_nvml_is_refused_without_a_gpu():
    with pytest.raises(InputError, match="does not run on a GPU"):
        sources.open_meter("nvml")
