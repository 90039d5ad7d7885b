"""The `recil plug-sim` command."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field

from recil.cli.parsing import command, options_of
from recil.config.resolve import resolve_options
from recil.config.settings import Declared, any_case
from recil.support.errors import InputError


class _Settings(Declared):
    kind: Annotated[Literal["shelly", "tasmota", "homeassistant", "redfish"], any_case] = Field(
        "shelly", description="the meter to imitate"
    )
    https: bool = Field(False, description="answer by HTTPS, with a certificate of its own")
    port: int = Field(8765, ge=0, le=65535, description="0 takes any free one")
    generation: int = Field(1, ge=1, le=4, description="of a Shelly; 1 is the paper's Plug S")
    idle_watts: float = Field(60, ge=1, description="power at no load")
    full_watts: float = Field(180, ge=1, description="power with all cores busy")


@command(*options_of(_Settings), example="recil plug-sim --port 8765")
def plug_sim(**options: Any) -> None:
    """Serve a simulated meter on 127.0.0.1, whose power follows the CPU's load."""
    from recil.energy.simulator import SimulatedPlug

    asked = resolve_options(_Settings, options)
    try:
        plug = SimulatedPlug(
            asked.port,
            asked.generation,
            asked.idle_watts,
            asked.full_watts,
            asked.kind,
            asked.https,
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {asked.port}: {error.strerror}.", "Choose another --port."
        ) from None
    with plug:
        name = f"Gen{asked.generation} plug" if asked.kind == "shelly" else f"{asked.kind} meter"
        print(f"A simulated {name}. Use it with --meter {plug.url}", flush=True)
        with suppress(KeyboardInterrupt):
            plug.serve_forever()
