"""Reads the energy of the CPUs and their memory from Linux's RAPL counters.

RAPL (Running Average Power Limit) has one counter for each *zone*. A *package* is one CPU socket,
which may consist of several *dies*. A counter is in microjoules, and wraps around at its maximum.
"""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from recil.energy.meter import EnergyCounter, MeterError
from recil.host import HOST_SYS_IN_CONTAINER

_POWERCAP_FOLDERS = (Path("/sys/class/powercap"), HOST_SYS_IN_CONTAINER / "class/powercap")

# No package draws more. If a wraparound would imply more, the counter was reset, as after sleep.
_MAX_PACKAGE_W = 2000


class RaplCounter(EnergyCounter):
    """The sum of all packages and their memory, from the first of `folders` that has any."""

    source = "rapl"

    def __init__(self, folders: Sequence[Path] = _POWERCAP_FOLDERS) -> None:
        zones = _find_zones(folders)
        self.identity = ",".join(zones)
        self._last_uj = {zone: _energy_uj(zone) for zone in zones.values()}
        self._last_read_s = time.monotonic()
        self._total_uj = 0

    def joules(self) -> float:
        now_s = time.monotonic()
        max_rise_uj = 1e6 * _MAX_PACKAGE_W * max(1, now_s - self._last_read_s)
        for zone, last_uj in self._last_uj.items():
            now_uj = _energy_uj(zone)
            rise_uj = now_uj - last_uj
            if rise_uj < 0:
                rise_uj += _read_number(zone / "max_energy_range_uj")
            if rise_uj <= max_rise_uj:
                self._total_uj += rise_uj
            self._last_uj[zone] = now_uj
        self._last_read_s = now_s
        return self._total_uj / 1e6


def _find_zones(folders: Sequence[Path]) -> dict[str, Path]:
    for folder in folders:
        if zones := _disjoint_zones(folder):
            return zones
    raise MeterError("this machine shows no RAPL counters")


def _disjoint_zones(folder: Path) -> dict[str, Path]:
    """Return the folders of the packages or dies, and of their memory, by a name for each.

    Other zones are part of a package or contain it, so they would count its energy twice.
    """
    name_files = sorted(folder.glob("intel-rapl:*/name"))
    names = {file.parent: file.read_text().strip() for file in name_files}

    zones: dict[str, Path] = {}
    for zone, name in names.items():
        match = re.match(r"package-\d+", name)
        if not match:
            continue
        package = match[0]
        is_first_die = package not in zones
        if not is_first_die and _share_a_counter(zones[package], zone):
            continue

        label = package if is_first_die else name
        zones[label] = zone
        for subzone, subzone_name in names.items():
            if subzone_name == "dram" and subzone.name.startswith(f"{zone.name}:"):
                zones[f"{label}-dram"] = subzone
    return zones


def _share_a_counter(first_die: Path, other_die: Path) -> bool:
    """Return whether two dies show one counter, as on AMD. On Intel each has its own."""
    before_uj = _energy_uj(first_die)
    other_uj = _energy_uj(other_die)
    after_uj = _energy_uj(first_die)
    return before_uj <= other_uj <= after_uj


def _energy_uj(zone: Path) -> int:
    return _read_number(zone / "energy_uj")


def _read_number(path: Path) -> int:
    try:
        return int(path.read_text())
    except PermissionError:
        raise MeterError(
            "only root may read RAPL until you run: sudo chmod a+r /sys/class/powercap/*/energy_uj"
        ) from None
    except (OSError, ValueError) as error:
        raise MeterError(f"{path} cannot be read ({error})") from None
