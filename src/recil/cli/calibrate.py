"""The `recil calibrate` command."""

from typing import Any

from recil.cli.parsing import command, options_of
from recil.config.resolve import resolve_options
from recil.workflows.calibrate.settings import CalibrateSettings


@command(*options_of(CalibrateSettings), example="recil calibrate --meter http://PLUG_ADDRESS")
def calibrate(**options: Any) -> None:
    """Fit the energy estimate to this machine, with a borrowed plug or two wattages.

    Without options it shows what the estimate now assumes.
    """
    asked = resolve_options(CalibrateSettings, options)
    from recil.workflows.calibrate.calibrate import calibrate

    print(f"The estimate assumes {calibrate(asked)}.")
