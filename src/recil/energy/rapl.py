"""Reads the energy of the CPU packages from Linux's RAPL counters. A zone is one such counter."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from recil.energy.meter import Counter, MeterError
from recil.support.host import HOST_SYS_IN_CONTAINER

_POWERCAP_FOLDERS = (Path("/sys/class/powercap"), HOST_SYS_IN_CONTAINER / "class/powercap")

# No package draws more. If a wraparound would imply more, the counter was reset, as after sleep.
_MOST_PACKAGE_W = 2000


class RaplCounter(Counter):
    source = "rapl"

    def __init__(self, folders: Sequence[Path] = _POWERCAP_FOLDERS) -> None:
        packages = next(filter(None, map(_package_zones, folders)), None)
        if not packages:
            raise MeterError("this machine shows no RAPL counters")
        self.identity = ",".join(packages)
        self._last_uj = {zone: _read(zone / "energy_uj") for zone in packages.values()}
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


def _package_zones(folder: Path) -> dict[str, Path]:
    """Return one zone per CPU package. Other zones are part of one, contain it or mirror it."""
    zones: dict[str, Path] = {}
    for name_file in sorted(folder.glob("intel-rapl:*/name")):
        if package := re.match(r"package-\d+", name_file.read_text()):
            zones.setdefault(package[0], name_file.parent)
    return zones


def _read(path: Path) -> int:
    try:
        return int(path.read_text())
    except PermissionError:
        raise MeterError(
            "only root may read RAPL until you run: sudo chmod a+r /sys/class/powercap/*/energy_uj"
        ) from None
    except (OSError, ValueError) as error:
        raise MeterError(f"{path} cannot be read ({error})") from None
