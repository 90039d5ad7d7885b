import time
from types import SimpleNamespace

import pytest

from recil.energy import http_client
from recil.energy.meter import MeterError, Reading
from recil.energy.shelly import ShellyMeter
from recil.errors import InputError
from tests.support.commands import refusing_url
from tests.support.fake_plug import FakePlug


@pytest.mark.parametrize(
    ("generation", "counter_j"), [(1, 307_200), (2, 26_284_500), (4, 26_284_500)]
)
def test_power_and_the_counters_unit(generation, counter_j):
    with FakePlug(generation, lambda _: 182.41) as plug:
        meter = ShellyMeter(plug.url)
        reading = meter.read()
    assert meter.source == "shelly"
    assert reading.power_w == 182.41
    assert reading.counter_j == counter_j
    assert 900 <= reading.uptime_s < 990


def test_a_relay_without_a_meter_is_passed_over():
    with FakePlug(2) as plug:
        status = {
            "switch:0": {"output": True},
            "em1:0": {"act_power": 77},
            "em1data:0": {"total_act_energy": 2},
        }
        plug.overrides[plug.status_path] = 200, status
        assert ShellyMeter(plug.url).read() == Reading(77, counter_j=7200, uptime_s=None)

        plug.overrides[plug.status_path] = 200, {"switch:0": {"output": True}}
        with pytest.raises(InputError, match="no power meter"):
            ShellyMeter(plug.url)


@pytest.mark.parametrize("generation", [1, 2])
def test_passwords(generation, monkeypatch):
    with FakePlug(generation, password="größer €") as plug:
        for wrong in ("", "wrong"):
            monkeypatch.setenv("RECIL_METER_PASSWORD", wrong)
            with pytest.raises(InputError, match="RECIL_METER_PASSWORD"):
                ShellyMeter(plug.url)
        monkeypatch.setenv("RECIL_METER_PASSWORD", "größer €")
        assert ShellyMeter(plug.url).read().power_w == 100


@pytest.fixture
def digest_plug(monkeypatch):
    """A plug with a Digest password, its meter, and a clock that the test moves."""
    monkeypatch.setenv("RECIL_METER_PASSWORD", "right")
    clock = SimpleNamespace(now_s=0)
    monkeypatch.setattr(http_client, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    with FakePlug(2, password="right") as plug:
        yield plug, ShellyMeter(plug.url), clock


def requests_for_failures(plug, meter, count):
    """Let `count` readings fail, and return how many requests have reached the plug."""
    plug.requested.clear()
    for _ in range(count):
        with pytest.raises(MeterError):
            meter.read()
    return len(plug.requested)


def test_one_nonce_serves_until_it_is_stale_or_forgotten(digest_plug):
    plug, meter, _ = digest_plug
    assert [meter.read().power_w for _ in range(5)] == [100] * 5
    assert list(plug.nonces.values()) == [7]  # opening the meter took two requests

    plug.expire_nonces()
    assert meter.read().power_w == 100
    plug.reboot(away_s=0)
    assert meter.read().power_w == 100


def test_after_a_429_it_pauses_and_takes_a_new_challenge(digest_plug):
    plug, meter, clock = digest_plug
    plug.overrides[plug.status_path] = 429, {}
    assert requests_for_failures(plug, meter, 5) == 1
    plug.overrides.clear()
    clock.now_s = 3
    assert meter.read().power_w == 100
    assert list(plug.nonces.values()) == [2, 1]


def test_a_changed_password_is_not_tried_over_and_over(digest_plug):
    plug, meter, clock = digest_plug
    plug.password = "changed"
    assert requests_for_failures(plug, meter, 50) == 4

    plug.password = "right"
    clock.now_s = 601
    assert meter.read().power_w == 100


@pytest.mark.parametrize(
    "reply",
    [
        (200, b"<html>"),
        (200, b"[" * 100_000),
        (200, b" " * 10**6 + b'{"meters": [{"power": 5}]}'),
        (200, [1]),
        (200, {"meters": "high"}),
        (200, b'{"meters": [{"power": NaN}]}'),
        *((200, {"meters": [{"power": power}]}) for power in ("high", True, 0, -5, 1e9, 10**400)),
        (200, {"meters": [{"power": 5, "is_valid": False}]}),
        (200, {"meters": [{"power": 5}], "mac": "another plug's"}),
        (500, {"meters": [{"power": 5}]}),
        (302, {}, {"Location": "/relay/0?turn=off"}),
    ],
    ids=lambda reply: str(reply)[:50],
)
def test_a_bad_reply_is_no_reading_and_leads_nowhere(reply):
    with FakePlug(1) as plug:
        meter = ShellyMeter(f"{plug.url}/relay/0?turn=off")
        plug.overrides["/status"] = reply
        with pytest.raises(MeterError):
            meter.read()
        assert set(plug.requested) == {"/shelly", "/status"}


def test_no_other_path_can_be_requested():
    with FakePlug(1) as plug, pytest.raises(ValueError, match="switched on"):
        ShellyMeter(plug.url).client.get("/status/../relay/0?turn=off")
    assert set(plug.requested) == {"/shelly", "/status"}


def test_a_plug_with_no_clock_works_and_says_what_it_lacks():
    with FakePlug(1) as plug:
        assert ShellyMeter(plug.url).caveat is None
        plug.has_clock = False
        assert "no time server" in ShellyMeter(plug.url).caveat.text


def test_a_failed_request_does_not_keep_a_run_from_starting(monkeypatch):
    monkeypatch.setattr(http_client, "_RETRY_PAUSE_S", 0.2)
    with FakePlug(1) as plug:
        plug.away_until_s = time.time() + 0.1
        assert ShellyMeter(plug.url).read().power_w == 100


def test_a_plug_that_powers_nothing():
    with FakePlug(1, lambda _: 0) as plug, pytest.raises(InputError, match="reads 0 W"):
        ShellyMeter(plug.url)


def test_a_plug_that_does_not_answer():
    with refusing_url() as url, pytest.raises(InputError, match="--meter estimate"):
        ShellyMeter(url)


PRO_3EM = {
    "em:0": {"a_act_power": 210.5, "b_act_power": 40, "c_act_power": 0, "total_act_power": 250.5},
    "emdata:0": {"a_total_act_energy": 3, "b_total_act_energy": 2, "total_act": 5},
}
POWER_STRIP = {
    f"switch:{index}": {"apower": 90 * index, "aenergy": {"total": index}} for index in range(4)
}
GEN1_3EM = {
    "emeters": [{"power": 10 + index, "total": index, "is_valid": True} for index in range(3)]
}


@pytest.mark.parametrize(
    ("generation", "status", "query", "expected"),
    [
        (2, PRO_3EM, "", Reading(250.5, counter_j=18_000)),
        (2, PRO_3EM, "?channel=B", Reading(40, counter_j=7200)),
        (4, POWER_STRIP, "?channel=2", Reading(180, counter_j=7200)),
        (1, GEN1_3EM, "/emeter/0?reset_totals=1&channel=1", Reading(11, counter_j=3600)),
    ],
)
def test_phases_and_channels(generation, status, query, expected):
    with FakePlug(generation) as plug:
        plug.overrides[plug.status_path] = 200, status
        meter = ShellyMeter(plug.url + query)
        assert meter.read() == expected
        assert meter.caveat is None
        assert set(plug.requested) == {"/shelly", plug.status_path}


def test_each_socket_is_a_meter_of_its_own_and_a_wrong_one_names_the_others():
    with FakePlug(4) as plug:
        plug.overrides[plug.status_path] = 200, POWER_STRIP
        first = ShellyMeter(f"{plug.url}?channel=1")
        second = ShellyMeter(f"{plug.url}?channel=2")
        assert first.identity != second.identity

        for query, cause in (("", "reads 0 W"), ("?channel=7", "no channel 7")):
            with pytest.raises(InputError, match=rf"{cause}.*\n.*0, 1, 2, 3.*\?channel="):
                ShellyMeter(plug.url + query)


def test_a_new_plug_is_read_by_https_and_says_so_when_asked_by_http(monkeypatch):
    monkeypatch.setenv("RECIL_METER_PASSWORD", "right")
    with FakePlug(4, password="right", https=True) as plug:
        assert ShellyMeter(plug.url).read().power_w == 100
    with FakePlug(4) as plug:
        plug.overrides["/shelly"] = 307, {}, {"Location": "https://device.invalid/shelly"}
        with pytest.raises(InputError, match=plug.url.replace("http", "wants https")):
            ShellyMeter(plug.url)
