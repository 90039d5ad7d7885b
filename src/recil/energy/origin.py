"""Where an energy figure comes from."""

from pydantic import AwareDatetime, BaseModel


class EnergyOrigin(BaseModel):
    """The meter, host and idle baseline that a task's energy figures come from."""

    source: str
    meter: str
    host: str
    baseline_w: float
    baseline_measured: AwareDatetime | None  # None if the user gave the baseline in watts
    baseline_noise_w: float = 0  # how far the idle power varied while it was measured
    exact_counter: bool = False  # energy is the rise of its counter, and not its integrated power
