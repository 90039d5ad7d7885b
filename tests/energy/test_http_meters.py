"""Tasmota, Home Assistant, Redfish, plug-ins and the simulator, with logins and certificates."""

import logging
import re
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme

from recil.config.meter_address import parse_meter
from recil.energy.http_meter import HttpMeter, Reading, number_at
from recil.energy.integration import integrate
from recil.energy.meter import MeterError
from recil.energy.power_log import PowerLog
from recil.energy.simulator import SimulatedPlug
from recil.energy.sources import describe_source
from recil.energy.utilisation import CpuTime
from recil.errors import InputError
from tests.support.fake_meters import FAKES, SECRET, FakeHomeAssistant, FakeRedfish, FakeTasmota
from tests.support.fake_plug import FakePlug
from tests.support.metering import open_url, wait_until

each_kind = pytest.mark.parametrize("kind", FAKES)


@pytest.fixture(autouse=True)
def password(own_folder, monkeypatch):
    monkeypatch.setenv("RECIL_METER_PASSWORD", SECRET)


@each_kind
@pytest.mark.parametrize("https", [False, True])
def test_a_pasted_switching_url_only_reads_and_no_log_has_the_secret(kind, https, caplog):
    caplog.set_level(logging.DEBUG)
    with FAKES[kind](https=https) as fake:
        meter = open_url(fake.switching_url)
        assert meter.read().power_w == 150
    assert meter.source == kind
    assert fake.commands == []
    assert "hunter" not in caplog.text


@each_kind
@pytest.mark.parametrize("wrong", ["", "hunter3", "hunter\n3", "hunter\r\nHost: €"])
def test_a_wrong_secret_is_neither_shown_nor_tried_often(kind, wrong, monkeypatch):
    monkeypatch.setenv("RECIL_METER_PASSWORD", wrong)
    with FAKES[kind]() as fake, pytest.raises(InputError, match="RECIL_METER_PASSWORD") as error:
        open_url(fake.url)
    assert "hunter" not in str(error.value)
    assert len(fake.requested) <= 2


@pytest.mark.parametrize(
    "url",
    [
        "tasmota+http://127.0.0.1/cm?user=admin&Password=hunter2&cmnd=Status",
        "redfish+https://root:hunter2@127.0.0.1",
        "http://admin:12/hunter2@127.0.0.1",
        "http://admin:a[hunter2]b@127.0.0.1",
        "http://admin%3Ahunter2@127.0.0.1",
        "tasmota+http://127.0.0.1/cm&user=admin&password=hunter2",
        "homeassistant+http://hunter2@127.0.0.1/sensor.power",
    ],
)
def test_a_password_in_the_url_is_refused(url):
    with pytest.raises(ValueError, match=r"^Take the password out of the URL, and set \w+.$"):
        parse_meter(url)


def test_tasmota_counts_in_kwh_and_asks_for_its_uptime_only_after_a_failure():
    with FakeTasmota() as fake:
        fake.booted_s -= 500
        meter = open_url(fake.url)
        fake.requested.clear()
        assert meter.read() == Reading(150, counter_j=3.6e6, uptime_s=pytest.approx(500, abs=9))

        fake.reboot(away_s=60)
        with pytest.raises(MeterError):
            meter.read()
        fake.reboot(away_s=0)
        assert meter.read().uptime_s < 9

    commands = [parse_qs(urlsplit(path).query)["cmnd"] for path in fake.requested]
    assert commands == [["Status 10"], ["Status 10"], ["Status 0"]]


def test_tasmota_with_channels():
    with FakeTasmota() as fake:
        fake.other_channels = [75]
        assert "only channel 0" in open_url(fake.url).caveat.text
        reading = open_url(f"{fake.url}?channel=1").read()
    assert reading.power_w == 75
    assert reading.counter_j is None  # the plug's total is of both channels


def test_older_tasmota_firmware_refuses_a_password_with_http_200(monkeypatch):
    monkeypatch.setenv("RECIL_METER_PASSWORD", "wrong")
    with FakeTasmota() as fake:
        fake.refusal_status = 200
        with pytest.raises(InputError, match="wants a password"):
            open_url(fake.url)


def test_home_assistants_kilowatts_are_converted():
    with FakeHomeAssistant() as fake:
        fake.unit = "kW"
        assert open_url(fake.url).read().power_w == 150


@pytest.mark.parametrize("state", ["unavailable", "unknown", "nan", "inf", "-3"])
def test_a_state_of_home_assistant_that_is_no_power_is_no_reading(state):
    with FakeHomeAssistant() as fake:
        meter = open_url(fake.url)
        fake.state = state
        with pytest.raises(MeterError):
            meter.read()


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/sensor.plug_power", "its unit is kWh"),
        ("/sensor.plug_power_2", "has no sensor.plug_power_2"),
        ("/api/services/switch/turn_off", "not end in an entity"),
    ],
)
def test_a_wrong_entity_of_home_assistant_is_explained(path, cause):
    with FakeHomeAssistant() as fake:
        fake.unit = "kWh"
        with pytest.raises(InputError, match=cause):
            open_url(f"homeassistant+{fake.origin}{path}")
    assert fake.commands == []


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("path", ["", "/redfish/v1", "/System.Embedded.1", "/.."])
def test_redfish_finds_the_chassis_that_reports_power(is_new, path):
    with FakeRedfish() as fake:
        fake.is_new = is_new
        meter = open_url(fake.url + path)
        assert meter.read().power_w == 150
    assert fake.commands == []
    assert meter.identity.endswith(" System.Embedded.1")


class GpuServer(FakeRedfish):
    """Its first chassis is a GPU's board, and it wants each path to end in a slash."""

    def answer(self, path, query, authorization):
        if not path.endswith("/"):
            return 308, {}
        status, reply = super().answer(path[:-1], query, authorization)
        if "Members" in reply:
            reply["Members"].insert(0, {"@odata.id": f"{self.ROOT}/GPU_0/"})
        if path.endswith("GPU_0/"):
            return 200, {"ChassisType": "Module"}
        if "GPU_0" in path:
            return (200, {"PowerWatts": {"Reading": 70}}) if "Metrics" in path else (405, {})
        return status, reply


def test_redfish_takes_the_whole_server_rather_than_its_gpu():
    with GpuServer() as fake:
        assert open_url(fake.url).read().power_w == 150
        assert open_url(f"{fake.url}/GPU_0").read().power_w == 70
        assert "/elsewhere" not in fake.requested


class Rack(FakeRedfish):
    """Its chassis are `{id: (type, watts)}`. In place of watts, one may have an error's status."""

    def __init__(self, chassis):
        super().__init__()
        self.chassis = chassis

    def answer(self, path, query, authorization):
        if path == self.ROOT:
            return 200, {"Members": [{"@odata.id": f"{path}/{name}"} for name in self.chassis]}
        name, _, resource = path.removeprefix(f"{self.ROOT}/").partition("/")
        chassis_type, watts = self.chassis[name]
        if isinstance(watts, int):
            return watts, {}
        replies = {
            "": {"ChassisType": chassis_type},
            "EnvironmentMetrics": {"PowerWatts": {"Reading": watts}},
        }
        return (200, replies[resource]) if resource in replies else (404, {})


def test_redfish_never_takes_a_module_or_a_zone_for_the_server():
    parts = {"HGX_GPU_0": ("Module", 90.0), "HGX_Chassis_0": ("Zone", 700.0)}
    listed = r"HGX_GPU_0 \(Module\), HGX_Chassis_0 \(Zone\)"
    with Rack(parts) as fake, pytest.raises(InputError, match=listed):
        open_url(fake.url)
    with Rack(parts | {"DGX": ("RackMount", 1900.0)}) as fake:
        assert open_url(fake.url).read().power_w == 1900


@pytest.mark.parametrize("status", [403, 500])
def test_a_faulty_chassis_does_not_hide_the_server(status):
    with Rack({"Backplane": ("Card", status), "1": ("RackMount", 210.0)}) as fake:
        assert open_url(fake.url).read().power_w == 210


def test_a_steady_sensor_of_home_assistant_is_fresh_if_it_keeps_reporting():
    with FakeHomeAssistant() as fake:
        fake.period_s = 1e9
        fake.is_reporting = True
        meter = open_url(fake.url)
        assert meter.read().power_w == 150
    assert meter.caveat is None
    assert meter.age_s < 5
    assert fake.commands == []


def test_a_sensor_of_home_assistant_that_does_not_report_is_as_old_as_its_value():
    with FakeHomeAssistant() as fake:
        fake.period_s = 1e9
        meter = open_url(fake.url)
        assert meter.read().power_w == 150
    assert "may be stale" in meter.caveat.text
    assert meter.age_s == pytest.approx(time.time() - fake.refreshed_s, abs=5)
    assert fake.commands == []


def test_a_certificate_that_is_not_meant_for_a_server_is_pinned_like_any_other():
    authority = trustme.CA()
    certificate = trustme.LeafCert(
        authority.private_key_pem.bytes(), authority.cert_pem.bytes(), []
    )
    with FakeRedfish(https=True, certificate=certificate) as fake:
        assert open_url(fake.url).read().power_w == 150  # this pins it
        assert open_url(fake.url).read().power_w == 150


@each_kind
def test_a_changed_certificate_is_refused_before_the_secret_is_sent(kind):
    with FAKES[kind](https=True) as fake:
        meter = open_url(fake.url)
        trustme.CA().issue_cert("device.invalid").configure_cert(fake.context)
        fake.requested.clear()
        with pytest.raises(MeterError, match="another certificate"):
            meter.read()
        with pytest.raises(InputError, match="another certificate") as error:
            open_url(fake.url)
        assert fake.requested == []

        pin_file = re.search(r"delete (.+\.pem)", error.value.remedy)[1]
        Path(pin_file).unlink()
        assert open_url(fake.url).read().power_w == 150


def test_a_file_may_hold_the_devices_expired_certificate_or_its_authoritys(monkeypatch):
    authority = trustme.CA()
    certificate = authority.issue_cert("device.invalid", not_after=datetime(2001, 1, 1, tzinfo=UTC))
    monkeypatch.setenv("RECIL_METER_CERTIFICATE", "trusted.pem")
    with FakeRedfish(https=True, certificate=certificate) as fake:
        with pytest.raises(InputError, match="Cannot read a certificate"):
            open_url(fake.url)
        for trusted in (certificate.cert_chain_pems[0], authority.cert_pem):
            trusted.write_to_path("trusted.pem")
            assert open_url(fake.url).read().power_w == 150
        trustme.CA().cert_pem.write_to_path("trusted.pem")
        with pytest.raises(InputError, match=r"another certificate.*\n.*trusted.pem"):
            open_url(fake.url)


def test_a_certificate_that_the_system_trusts_may_be_renewed_but_not_replaced(monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("system.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "system.pem")
    with FakeHomeAssistant(https=True, certificate=authority.issue_cert("127.0.0.1")) as fake:
        open_url(fake.url)
        authority.issue_cert("127.0.0.1").configure_cert(fake.context)
        assert open_url(fake.url).read().power_w == 150
        for other in (trustme.CA().issue_cert("127.0.0.1"), authority.issue_cert("other.invalid")):
            other.configure_cert(fake.context)
            with pytest.raises(InputError, match="another certificate"):
                open_url(fake.url)


class StepMeter(HttpMeter):
    """A plug-in whose counter has not moved on to its next watt-hour yet."""

    scheme = "steps"
    title = "stepping meter"
    covers = "measured in steps"
    counter_step_j = 3600
    read_paths = ("/status",)

    def fetch(self):
        status = self.client.get("/status")
        return Reading(number_at(status, "meters", 0, "power"), counter_j=3600)


def test_a_plug_in_with_steps_of_a_watt_hour_reads_150_w_for_15_s(monkeypatch):
    entry = metadata.EntryPoint("steps", f"{__name__}:StepMeter", "recil.meters")
    monkeypatch.setattr(metadata, "entry_points", lambda group: metadata.EntryPoints([entry]))
    with FakePlug(1, lambda _: 150) as plug:
        meter = open_url(f"steps+{plug.url}")
        log = PowerLog()
        for second in range(16):
            log.append(second, meter.read())
    assert integrate(log, 0, 15, meter.has_exact_counter).joules == 150 * 15
    assert meter.source == "steps"
    assert describe_source("steps") == "measured in steps"


def test_a_meter_that_is_not_installed():
    with FakePlug(1) as plug, pytest.raises(InputError, match="Did you mean tasmota"):
        open_url(f"tasmta+{plug.url}")
    assert describe_source("gone") == "from the meter gone"


@contextmanager
def simulating(kind, generation=1, https=False, port=0):
    plug = SimulatedPlug(port, generation, idle_watts=60, full_watts=180, kind=kind, https=https)
    with plug:
        threading.Thread(target=plug.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield plug
        finally:
            plug.shutdown()


@pytest.mark.parametrize(
    ("kind", "generation", "https"),
    [
        ("shelly", 1, False),
        ("shelly", 2, True),
        ("tasmota", 1, False),
        ("homeassistant", 1, False),
        ("redfish", 1, True),
    ],
)
def test_the_simulator_follows_the_load_and_never_passes_for_a_meter(
    kind, generation, https, monkeypatch
):
    monkeypatch.setattr(CpuTime, "load_since", lambda *_: 0.25)
    with simulating(kind, generation, https) as plug:
        meter = open_url(plug.url)
        wait_until(lambda: meter.read().power_w != 60)
        assert meter.read().power_w == 90
    assert meter.source == "simulated"


@pytest.mark.parametrize("kind", ["shelly", "redfish"])
def test_the_simulators_certificate_outlasts_a_restart(kind):
    with simulating(kind, https=True) as plug:
        open_url(plug.url)  # this pins it
    with simulating(kind, https=True, port=plug.server_port) as restarted:
        assert open_url(restarted.url).source == "simulated"


@each_kind
def test_lost_replies_do_not_keep_a_meter_from_opening(kind, monkeypatch):
    monkeypatch.setattr("recil.energy.http_client._RETRY_PAUSE_S", 0)
    with FAKES[kind]() as fake:
        fake.failing_share = 0.15
        fake.failures = ["dropped connection"]
        for _ in range(30):
            assert open_url(fake.url).source == kind


def test_a_reversed_clamp_is_named():
    with FakeHomeAssistant(lambda _: -80.0) as fake, pytest.raises(InputError, match="clamp"):
        open_url(fake.url)
