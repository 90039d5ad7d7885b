"""What a run stores about its meter and idle baseline, and the noise of that baseline.

Every command that reads a run imports this module, so it imports no meter.
"""

from pydantic import AwareDatetime, BaseModel

_MIN_NOISE_SHARE = 0.05  # of the baseline


class EnergyOrigin(BaseModel):
    """The meter, host and idle baseline that a task's energy figures come from.

    Attributes:
        source: The kind of meter, such as `shelly` or `nvml+rapl`.
        meter: The identity of the device, such as its MAC address.
        host: The name of the machine.
        baseline_w: The idle power in watts, or None if the machine was never idle.
        baseline_measured: When that was measured, or None if it was stated.
        baseline_noise_w: How far the idle power varied while it was measured, in watts.
        exact_counter: Whether energy is the rise of a counter, and not the integral of power.
    """

    source: str
    meter: str
    host: str
    baseline_w: float | None
    baseline_measured: AwareDatetime | None
    baseline_noise_w: float = 0
    exact_counter: bool = False


def noise_w(baseline_w: float, measured_noise_w: float) -> float:
    """Return the rise above the baseline that a meter can show while the machine is idle."""
    return max(measured_noise_w, _MIN_NOISE_SHARE * baseline_w)
