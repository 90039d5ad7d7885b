"""Reads the energy of the CPUs and their memory from Linux's RAPL counters, each called a zone."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from recil.energy.meter import Counter, MeterError
from recil.host import HOST_SYS_IN_CONTAINER

_POWERCAP_FOLDERS = (Path("/sys/class/powercap"), HOST_SYS_IN_CONTAINER / "class/powercap")

# No package draws more. If a wraparound would imply more, the counter was reset, as after sleep.
_MOST_PACKAGE_W = 2000


class RaplCounter(Counter):
    source = "rapl"

    def __init__(self, folders: Sequence[Path] = _POWERCAP_FOLDERS) -> None:
        zones = next(filter(None, map(_separate_zones, folders)), None)
        if not zones:
            raise MeterError("this machine shows no RAPL counters")
        self.identity = ",".join(zones)
        self._last_uj = {zone: _read(zone / "energy_uj") for zone in zones.values()}
        self._total_uj = 0
        self._read_s = time.monotonic()

    def joules(self) -> float:
        now_s = time.monotonic()
        most_uj = 1e6 * _MOST_PACKAGE_W * max(1, now_s - self._read_s)
        for zone, last_uj in self._last_uj.items():
            now_uj = _read(zone / "energy_uj")
            rise_uj = now_uj - last_uj
            if rise_uj < 0:
                rise_uj += _read(zone / "max_energy_range_uj")
            self._total_uj += rise_uj if rise_uj <= most_uj else 0
            self._last_uj[zone] = now_uj
        self._read_s = now_s
        return self._total_uj / 1e6


def _separate_zones(folder: Path) -> dict[str, Path]:
    """Return the zones of the packages or dies, and of their memory, by a name for each.

    Other zones are part of a package, or contain it.
    """
    names = {
        file.parent: file.read_text().strip() for file in sorted(folder.glob("intel-rapl:*/name"))
    }
    zones: dict[str, Path] = {}
    for zone, name in names.items():
        if not (package := re.match(r"package-\d+", name)):
            continue
        if package[0] not in zones:
            name = package[0]
        elif _mirrors(zone, zones[package[0]]):
            continue
        zones[name] = zone
        for inner, inner_name in names.items():
            if inner_name == "dram" and inner.name.startswith(f"{zone.name}:"):
                zones[f"{name}-dram"] = inner
    return zones


def _mirrors(die: Path, first_die: Path) -> bool:
    """Return whether two dies show one counter, as on AMD. On Intel each has its own."""
    before_uj, own_uj, after_uj = (_read(one / "energy_uj") for one in (first_die, die, first_die))
    return before_uj <= own_uj <= after_uj


def _read(path: Path) -> int:
    try:
        return int(path.read_text())
    except PermissionError:
        raise MeterError(
            "only root may read RAPL until you run: sudo chmod a+r /sys/class/powercap/*/energy_uj"
        ) from None
    except (OSError, ValueError) as error:
        raise MeterError(f"{path} cannot be read ({error})") from None
