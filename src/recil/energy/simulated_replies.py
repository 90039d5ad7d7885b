"""What each kind of meter would answer, for `recil plug-sim`."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from recil.energy.window import JOULES_PER_KWH

SENSOR = "sensor.simulated_power"

Replies = dict[str, dict[str, Any]]  # by path, with the query where that selects the reply


class State(NamedTuple):
    name: str
    power_w: float
    total_j: float
    uptime_s: int


def shelly(state: State, generation: int) -> Replies:
    power_w = round(state.power_w, 1)
    if generation == 1:
        meter = {"power": power_w, "is_valid": True, "total": int(state.total_j / 60)}
        return {
            "/shelly": {"mac": state.name, "type": "SHPLG-S", "auth": False, "num_meters": 1},
            "/status": {"meters": [meter], "relays": [{"ison": True}], "uptime": state.uptime_s},
            "/meter/0": meter,
        }
    energy = {"total": round(state.total_j / 3600, 3)}
    switch = {"id": 0, "output": True, "apower": power_w, "aenergy": energy}
    return {
        "/shelly": {"mac": state.name, "gen": generation, "auth_en": False},
        "/rpc/Shelly.GetStatus": {"switch:0": switch, "sys": {"uptime": state.uptime_s}},
        "/rpc/Switch.GetStatus": switch,
    }


def tasmota(state: State) -> Replies:
    energy = {"Power": round(state.power_w), "Total": round(state.total_j / JOULES_PER_KWH, 3)}
    sensors = {"StatusSNS": {"ENERGY": energy}}
    device = {"StatusNET": {"Mac": state.name}, "StatusSTS": {"UptimeSec": state.uptime_s}}
    return {"/cm?cmnd=Status%2010": sensors, "/cm?cmnd=Status%200": sensors | device}


def home_assistant(state: State) -> Replies:
    return {
        f"/api/states/{SENSOR}": {
            "entity_id": SENSOR,
            "state": f"{state.power_w:.1f}",
            "attributes": {"unit_of_measurement": "W", "device_class": "power"},
            "last_updated": datetime.now(UTC).isoformat(),
        }
    }


def redfish(state: State) -> Replies:
    chassis = f"/redfish/v1/Chassis/{state.name}"
    return {
        "/redfish/v1/Chassis": {"Members": [{"@odata.id": chassis}]},
        f"{chassis}/Power": {"PowerControl": [{"PowerConsumedWatts": round(state.power_w)}]},
    }
