"""The station's energy, against values worked out by hand."""

from unittest.mock import Mock

import pytest

from recil.energy.meter import Meter, MeterError, Reading
from recil.station.power import PowerMonitor
from tests.support.serving import until

PLUG_URL = "http://127.0.0.1:1"  # never called, since opening a meter is mocked


class SilentMeter(Meter):
    """It opens but gives no reading, so that a test can add its own."""

    source = "simulated"
    identity = "none"
    counter_step_j = 0

    def read(self):
        raise MeterError


def test_energy_for_1000_parts_leaves_out_idle_power_and_updates(monkeypatch):
    open_meter = Mock(side_effect=MeterError)
    monkeypatch.setattr("recil.station.power.open_meter", open_meter)
    monkeypatch.setattr("recil.station.power._PERIOD_S", 0.05)
    station = Mock(equipment=Mock(faults={}))
    power = PowerMonitor(PLUG_URL, station)

    until(lambda: station.equipment.report.called)
    assert power.working_meter == "none"
    assert power.energy() is None

    open_meter.side_effect = lambda *_, **__: SilentMeter()  # it comes up after the station
    until(power.energy)
    assert power.working_meter == PLUG_URL

    # Periods of 2 s. Two at 20 W above idle, the second for the meter's lag, are 80 J.
    idle = (10, 0, False)
    periods = [  # watts, parts, whether an update runs
        *[idle] * 4,
        (30, 40, False),
        (30, 0, False),
        idle,
        (90, 0, True),
        (50, 0, False),
        idle,
    ]
    for index, (watts, parts, is_updating) in enumerate(periods):
        power.is_updating = is_updating
        for _ in range(parts):
            power.count_part()
        power.add_reading(2 * index, Reading(watts), is_mean=True)
    energy = power.energy()
    power.close()

    assert energy.idle_w == 10
    assert energy.parts == 40
    assert energy.meaning == "simulated, not measured"
    assert energy.wh_per_1000_parts == pytest.approx(80 / 40 * 1000 / 3600)
