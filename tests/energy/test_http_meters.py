import logging
import threading
import time
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import pytest
import trustme

from recil.config.meter_address import parse_meter
from recil.energy.baseline import measure_baseline
from recil.energy.http_meter import HttpMeter, Reading, number_at
from recil.energy.integration import integrate
from recil.energy.meter import MeterError
from recil.energy.power_log import PowerLog
from recil.energy.sampler import sampling
from recil.energy.simulator import SimulatedPlug
from recil.energy.sources import meaning_of, open_meter
from recil.energy.utilisation import CpuTime
from recil.errors import InputError
from tests.support.fake_meters import FAKES, SECRET, FakeHomeAssistant, FakeRedfish, FakeTasmota
from tests.support.fake_plug import FakePlug

each_kind = pytest.mark.parametrize("kind", FAKES)


@pytest.fixture(autouse=True)
def password(own_folder, monkeypatch):
    monkeypatch.setenv("RECIL_METER_PASSWORD", SECRET)


def opened(url):
    return open_meter(parse_meter(url), None)


@each_kind
@pytest.mark.parametrize("https", [False, True])
def test_a_pasted_switching_url_only_reads_and_no_log_has_the_secret(kind, https, caplog):
    caplog.set_level(logging.DEBUG)
    with FAKES[kind](https=https) as fake:
        meter = opened(fake.switching_url)
        assert (meter.source, meter.read().power_w, fake.commands) == (kind, 150, [])
    assert "hunter" not in caplog.text


@each_kind
@pytest.mark.parametrize("wrong", ["", "hunter3", "hunter\n3", "hunter\r\nHost: €"])
def test_a_wrong_secret_is_neither_shown_nor_tried_often(kind, wrong, monkeypatch):
    monkeypatch.setenv("RECIL_METER_PASSWORD", wrong)
    with FAKES[kind]() as fake, pytest.raises(InputError, match="RECIL_METER_PASSWORD") as error:
        opened(fake.url)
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
        meter = opened(fake.url)
        fake.requested.clear()
        assert meter.read() == (150, 3.6e6, pytest.approx(500, abs=9))
        fake.reboot(away_s=60)
        with pytest.raises(MeterError):
            meter.read()
        fake.reboot(away_s=0)
        assert meter.read().uptime_s < 9
    assert [path.partition("&")[0][-3:] for path in fake.requested] == ["010", "010", "200"]


def test_tasmota_with_channels_and_with_older_firmware(monkeypatch):
    with FakeTasmota() as fake:
        fake.other_channels, fake.refusal_status = (75,), 200
        assert "only channel 0" in opened(fake.url).caveat.text
        assert opened(f"{fake.url}?channel=1").read()[:2] == (75, None)  # its total is of both
        monkeypatch.setenv("RECIL_METER_PASSWORD", "wrong")
        with pytest.raises(InputError, match="wants a password"):
            opened(fake.url)


def test_home_assistants_units_gaps_and_wrong_entities():
    with FakeHomeAssistant() as fake:
        fake.unit = "kW"
        meter = opened(fake.url)
        assert meter.read().power_w == 150
        for fake.state in ("unavailable", "unknown", "nan", "inf", "-3"):
            with pytest.raises(MeterError):
                meter.read()
        fake.unit = "kWh"
        for url, cause in (
            (fake.url, "its unit is kWh"),
            (f"{fake.url}_2", "has no sensor.plug_power_2"),
            (f"homeassistant+{fake.origin}/api/services/switch/turn_off", "not end in an entity"),
        ):
            with pytest.raises(InputError, match=cause):
                opened(url)
        assert fake.commands == []


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("path", ["", "/redfish/v1", "/System.Embedded.1", "/.."])
def test_redfish_finds_the_chassis_that_reports_power(is_new, path):
    with FakeRedfish() as fake:
        fake.is_new = is_new
        meter = opened(fake.url + path)
        assert (meter.read().power_w, fake.commands) == (150, [])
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
        meter = opened(fake.url)
        assert (meter.read().power_w, opened(f"{fake.url}/GPU_0").read().power_w) == (150, 70)
        assert "/elsewhere" not in fake.requested


class Rack(FakeRedfish):
    """Its chassis are `{id: (type, watts)}`. In place of watts, one may have an error's status."""

    def __init__(self, chassis):
        super().__init__()
        self.chassis = chassis

    def answer(self, path, query, authorization):
        if path == self.ROOT:
            return 200, {"Members": [{"@odata.id": f"{path}/{one}"} for one in self.chassis]}
        name, _, resource = path.removeprefix(f"{self.ROOT}/").partition("/")
        kind, watts = self.chassis[name]
        if isinstance(watts, int):
            return watts, {}
        replies = {
            "": {"ChassisType": kind},
            "EnvironmentMetrics": {"PowerWatts": {"Reading": watts}},
        }
        return (200, replies[resource]) if resource in replies else (404, {})


def test_redfish_never_takes_a_module_or_a_zone_for_the_server():
    parts = {"HGX_GPU_0": ("Module", 90.0), "HGX_Chassis_0": ("Zone", 700.0)}
    listed = r"HGX_GPU_0 \(Module\), HGX_Chassis_0 \(Zone\)"
    with Rack(parts) as fake, pytest.raises(InputError, match=listed):
        opened(fake.url)
    with Rack(parts | {"DGX": ("RackMount", 1900.0)}) as fake:
        assert opened(fake.url).read().power_w == 1900


@pytest.mark.parametrize("status", [403, 500])
def test_a_faulty_chassis_does_not_hide_the_server(status):
    with Rack({"Backplane": ("Card", status), "1": ("RackMount", 210.0)}) as fake:
        assert opened(fake.url).read().power_w == 210


@pytest.mark.parametrize("is_reporting", [False, True])
def test_a_steady_sensor_of_home_assistant_is_stale_only_if_it_does_not_report(is_reporting):
    with FAKES["homeassistant"]() as fake:
        fake.period_s, fake.is_reporting = 1e9, is_reporting
        meter = opened(fake.url)
        assert meter.read().power_w == 150
        assert (meter.caveat is None) is is_reporting
        assert (meter.age_s < 5) is is_reporting
        assert not fake.commands


@pytest.mark.parametrize(("period_s", "expected"), [(4, (100, False)), (1e9, (150, True))])
def test_a_baseline_waits_for_a_value_from_the_idle_machine(period_s, expected):
    idle_from_s = time.time()
    with FakeHomeAssistant(lambda unix_s: 100.0 if unix_s > idle_from_s else 150.0) as fake:
        fake.period_s = period_s
        with sampling(opened(fake.url)) as sampler:
            baseline = measure_baseline(sampler, min(period_s, 4), lambda seconds: None)
    assert (round(baseline.watts), baseline.is_stale) == expected


def test_a_certificate_that_is_not_meant_for_a_server_is_pinned_like_any_other():
    authority = trustme.CA()
    own = trustme.LeafCert(authority.private_key_pem.bytes(), authority.cert_pem.bytes(), [])
    with FakeRedfish(https=True, certificate=own) as fake:
        assert [opened(fake.url).read().power_w for _ in range(2)] == [150, 150]


@each_kind
def test_a_changed_certificate_is_refused_before_the_secret_is_sent(kind):
    with FAKES[kind](https=True) as fake:
        meter = opened(fake.url)
        trustme.CA().issue_cert("device.invalid").configure_cert(fake.context)
        fake.requested.clear()
        with pytest.raises(MeterError, match="another certificate"):
            meter.read()
        with pytest.raises(InputError, match="another certificate") as error:
            opened(fake.url)
        assert fake.requested == []
        Path(error.value.remedy.split("delete ")[1].partition(". ")[0]).unlink()
        assert opened(fake.url).read().power_w == 150


def test_a_file_may_hold_the_devices_expired_certificate_or_its_authoritys(monkeypatch):
    authority, long_ago = trustme.CA(), datetime(2001, 1, 1, tzinfo=UTC)
    own = authority.issue_cert("device.invalid", not_after=long_ago)
    monkeypatch.setenv("RECIL_METER_CERTIFICATE", "trusted.pem")
    with FakeRedfish(https=True, certificate=own) as fake:
        with pytest.raises(InputError, match="Cannot read a certificate"):
            opened(fake.url)
        for trusted in (own.cert_chain_pems[0], authority.cert_pem):
            trusted.write_to_path("trusted.pem")
            assert opened(fake.url).read().power_w == 150
        trustme.CA().cert_pem.write_to_path("trusted.pem")
        with pytest.raises(InputError, match=r"another certificate.*\n.*trusted.pem"):
            opened(fake.url)


def test_a_certificate_that_the_system_trusts_may_be_renewed_but_not_replaced(monkeypatch):
    (authority := trustme.CA()).cert_pem.write_to_path("system.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "system.pem")
    with FakeHomeAssistant(https=True, certificate=authority.issue_cert("127.0.0.1")) as fake:
        opened(fake.url)
        authority.issue_cert("127.0.0.1").configure_cert(fake.context)
        assert opened(fake.url).read().power_w == 150
        for other in (trustme.CA().issue_cert("127.0.0.1"), authority.issue_cert("other.invalid")):
            other.configure_cert(fake.context)
            with pytest.raises(InputError, match="another certificate"):
                opened(fake.url)


class StepMeter(HttpMeter):
    scheme, title, covers = "steps", "stepping meter", "measured in steps"
    counter_step_j = 3600
    read_paths = ("/status",)

    def fetch(self):
        return Reading(number_at(self.client.get("/status"), "meters", 0, "power"), 3600)


def test_a_plug_in_with_steps_of_a_watt_hour_reads_150_w_for_15_s(monkeypatch):
    entry = metadata.EntryPoint("steps", f"{__name__}:StepMeter", "recil.meters")
    monkeypatch.setattr(metadata, "entry_points", lambda group: metadata.EntryPoints([entry]))
    with FakePlug(1, lambda _: 150) as plug:
        meter, log = opened(f"steps+{plug.url}"), PowerLog()
        for second in range(16):
            log.append(second, meter.read())
        with pytest.raises(InputError, match="Did you mean tasmota"):
            opened(f"tasmta+{plug.url}")
    assert integrate(log, 0, 15, meter.has_exact_counter).joules == 150 * 15
    assert (meter.source, meaning_of("steps")) == ("steps", "measured in steps")
    assert meaning_of("gone") == "from the meter gone"


@pytest.mark.parametrize(
    ("kind", "generation", "https"),
    [("shelly", 1, False), ("shelly", 2, True), *((kind, 1, kind == "redfish") for kind in FAKES)],
)
def test_the_simulator_follows_the_load_and_never_passes_for_a_meter(
    kind, generation, https, monkeypatch
):
    monkeypatch.setattr(CpuTime, "load_since", lambda *_: 0.25)
    port = 0
    for _ in range(1 + https):  # its certificate outlasts a restart
        with SimulatedPlug(port, generation, 60, 180, kind, https) as plug:
            threading.Thread(target=plug.serve_forever, args=(0.02,), daemon=True).start()
            meter, port, deadline_s = opened(plug.url), plug.server_port, time.monotonic() + 10
            while meter.read().power_w == 60 and time.monotonic() < deadline_s:
                time.sleep(0.05)
            assert (meter.source, meter.read().power_w) == ("simulated", 90)
            plug.shutdown()


@each_kind
def test_lost_replies_do_not_keep_a_meter_from_opening(kind, monkeypatch):
    monkeypatch.setattr("recil.energy.http_client._RETRY_PAUSE_S", 0)
    with FAKES[kind]() as fake:
        fake.failing_share, fake.dice.randrange = 0.15, lambda _: 3  # by a dropped connection
        assert [opened(fake.url).source for _ in range(30)] == [kind] * 30


def test_a_reversed_clamp_is_named():
    with FakeHomeAssistant(lambda _: -80.0) as fake, pytest.raises(InputError, match="clamp"):
        opened(fake.url)
