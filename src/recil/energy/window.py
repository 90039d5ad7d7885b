"""Re-exports the names that describe a window's energy."""

from recil.energy.metering import NO_RISE, doubts_metering, energy_metrics
from recil.energy.origin import noise_w
from recil.units import JOULES_PER_KWH

__all__ = ["JOULES_PER_KWH", "NO_RISE", "doubts_metering", "energy_metrics", "noise_w"]
