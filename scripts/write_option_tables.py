"""Writes docs/options.md from the commands' own options. Run it as `make options`."""

import sys
from pathlib import Path

from recil.cli.main import overview
from recil.cli.parsing import Option
from recil.config.resolve import resolve_settings

TARGET = Path(__file__).parents[1] / "docs/options.md"
HEADER = """# Options

`make options` writes this page from the settings. A default is in brackets. An option is listed under the first command that takes it in this meaning, and `recil COMMAND --help` has all of a command's. So `learn` lists only its other defaults, and `study` takes those of `run` and `sweep`.
"""  # noqa: E501
COMMANDS = "run learn update predict evaluate serve sweep track compare plan".split()  # noqa: SIM905
PROFILES = "quick", "practical", "paper"
_SET_OTHERWISE = ("profile", "data")


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def profiles():
    settings = [vars(resolve_settings("custom", {"profile": name})) for name in PROFILES]
    rows = [
        [f"`--{name.replace('_', '-')}`", *(f"{profile[name]}".lower() for profile in settings)]
        for name in settings[0]
        if name not in _SET_OTHERWISE and len({str(profile[name]) for profile in settings}) > 1
    ]
    return "\n## Profiles\n\n" + table(["", *(f"`{name}`" for name in PROFILES)], rows)


def commands():
    listed = set()
    for name in COMMANDS:
        rows = []
        for option in overview.commands[name].params:
            if isinstance(option, Option) and (key := (option.name, option.help)) not in listed:
                listed.add(key)
                is_choice = "|" in option.metavar and option.type.name != "boolean"
                choices = f" {option.metavar}".replace("|", "\\|") if is_choice else ""
                rows.append([f"`{option.opts[0]}{choices}`", option.help.replace("|", "\\|")])
        yield f"\n## `recil {name}`\n\n" + table(["Option", "Meaning"], rows)


if __name__ == "__main__":
    page = HEADER + profiles() + "".join(commands())
    if sys.argv[1:] != ["--check"]:
        TARGET.write_text(page, encoding="utf-8")
    elif TARGET.read_text(encoding="utf-8") != page:
        sys.exit(f"{TARGET} is behind the settings. Run: make options")
