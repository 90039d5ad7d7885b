"""Serve a simulated Shelly plug on 127.0.0.1, whose power follows the CPU's load."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress

from pydantic import Field

from recil.cli.options import add_settings
from recil.config.settings import Declared
from recil.config.validation import validate
from recil.errors import InputError


class _Settings(Declared):
    port: int = Field(8765, ge=0, le=65535, description="0 takes any free one")
    generation: int = Field(1, ge=1, le=4, description="1 is the paper's Plug S; 2 and up use RPC")
    idle_watts: float = Field(60, ge=1, description="power at no load")
    full_watts: float = Field(180, ge=1, description="power with all cores busy")


def declare(parser: ArgumentParser) -> None:
    add_settings(parser, _Settings)


def execute(arguments: Namespace) -> int:
    from recil.energy.simulator import SimulatedPlug

    asked = validate(_Settings, vars(arguments))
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
    return 0
