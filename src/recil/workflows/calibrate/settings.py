"""The settings of `recil calibrate`."""

from pydantic import Field

from recil.config.declared import Declared
from recil.config.values import MeterName


class CalibrateSettings(Declared):
    meter: MeterName | None = Field(None, description="the URL of a plug that powers this machine")
    seconds: float = Field(60, ge=2, le=3600, description="how long to measure at each load")
    idle_watts: float | None = Field(
        None, gt=0, title="Without a plug", description="this machine's power at no load"
    )
    full_watts: float | None = Field(None, gt=0, description="its power with all cores busy")
    forget: bool = Field(False, description="go back to the uncalibrated estimate")
