import threading

import pytest

from recil.energy.meter import MeterError
from recil.energy.shelly import ShellyMeter
from recil.energy.simulator import SimulatedPlug
from recil.energy.utilisation import CpuTime
from recil.errors import InputError
from tests.support.commands import refusing_url
from tests.support.fake_plug import FakePlug


@pytest.mark.parametrize(
    ("generation", "counter_j"), [(1, 307_200), (2, 26_284_500), (4, 26_284_500)]
)
def test_power_and_the_counters_unit(generation, counter_j):
    with FakePlug(generation, lambda _: 182.41) as plug:
        meter = ShellyMeter(plug.url)
        assert (meter.source, meter.read()) == ("shelly", (182.41, counter_j))


def test_a_relay_without_a_meter_is_passed_over():
    with FakePlug(2) as plug:
        status = {"switch:0": {"output": True}, "em1:0": {"act_power": 0}}
        plug.overrides["/rpc/Shelly.GetStatus"] = 200, status
        plug.overrides["/rpc/EM1.GetStatus?id=0"] = 200, {"act_power": 77}
        assert ShellyMeter(plug.url).read() == (77, None)
        del status["em1:0"]
        with pytest.raises(InputError, match="no power meter"):
            ShellyMeter(plug.url)


@pytest.mark.parametrize("generation", [1, 2])
def test_passwords(generation, monkeypatch):
    with FakePlug(generation, password="right") as plug:
        for wrong in ("", "wrong"):
            monkeypatch.setenv("RECIL_METER_PASSWORD", wrong)
            with pytest.raises(InputError, match="RECIL_METER_PASSWORD"):
                ShellyMeter(plug.url)
        monkeypatch.setenv("RECIL_METER_PASSWORD", "right")
        assert ShellyMeter(plug.url).read().power_w == 100


@pytest.mark.parametrize(
    "reply",
    [
        (200, b"<html>"),
        (200, [1]),
        (200, {"power": "high"}),
        (200, b'{"power": NaN}'),
        (200, {"power": 5, "is_valid": False}),
        (500, {"power": 5}),
        (302, {}, {"Location": "/relay/0?turn=off"}),
    ],
)
def test_a_bad_reply_is_no_reading_and_leads_nowhere(reply):
    with FakePlug(1) as plug:
        meter = ShellyMeter(plug.url)
        plug.overrides["/meter/0"] = reply
        with pytest.raises(MeterError):
            meter.read()
        assert set(plug.requested) == {"/shelly", "/status", "/meter/0"}


def test_a_plug_that_powers_nothing():
    with FakePlug(1, lambda _: 0) as plug, pytest.raises(InputError, match="reads 0 W"):
        ShellyMeter(plug.url)


def test_a_plug_that_does_not_answer():
    with refusing_url() as url, pytest.raises(InputError, match="--meter estimate"):
        ShellyMeter(url)


@pytest.mark.parametrize("generation", [1, 2])
def test_the_simulator_follows_the_load_and_never_passes_for_a_plug(generation, monkeypatch):
    refreshed = threading.Semaphore(0)

    def quarter_load(*_):
        refreshed.release()
        return 0.25

    monkeypatch.setattr(CpuTime, "load_since", quarter_load)
    with SimulatedPlug(0, generation, idle_w=60, full_load_w=180) as plug:
        threading.Thread(target=plug.serve_forever, daemon=True).start()
        assert refreshed.acquire(timeout=10) and refreshed.acquire(timeout=10)
        meter = ShellyMeter(plug.url)
        assert (meter.source, meter.read().power_w) == ("simulated", 90)
        plug.shutdown()
