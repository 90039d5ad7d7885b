"""The `recil plug-sim` command."""

from contextlib import suppress
from typing import Any

from pydantic import Field

from recil.cli.parsing import command, options_of
from recil.config.resolve import resolve_options
from recil.config.settings import Declared
from recil.support.errors import InputError


class _Settings(Declared):
    port: int = Field(8765, ge=0, le=65535, description="0 takes any free one")
    generation: int = Field(1, ge=1, le=4, description="1 is the paper's Plug S; 2 and up use RPC")
    idle_watts: float = Field(60, ge=1, description="power at no load")
    full_watts: float = Field(180, ge=1, description="power with all cores busy")


@command(*options_of(_Settings), example="recil plug-sim --port 8765")
def plug_sim(**options: Any) -> None:
    """Serve a simulated Shelly plug on 127.0.0.1, whose power follows the CPU's load."""
    from recil.energy.simulator import SimulatedPlug

    asked = resolve_options(_Settings, options)
    try:
        plug = SimulatedPlug(asked.port, asked.generation, asked.idle_watts, asked.full_watts)
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {asked.port}: {error.strerror}.", "Choose another --port."
        ) from None
    with plug:
        print(f"A simulated Gen{asked.generation} plug. Use it with --meter {plug.url}", flush=True)
        with suppress(KeyboardInterrupt):
            plug.serve_forever()
