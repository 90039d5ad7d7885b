"""Makes Click commands from declared settings, with every spelling that MLflow passes on."""

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel

from recil.config.presets import BUILT_IN_METHODS, PROFILES

CONTEXT_SETTINGS = {
    "help_option_names": ["-h", "--help"],
    "max_content_width": 100,
    "token_normalize_func": lambda name: name.replace("_", "-"),  # `mlflow run -P` keeps the _
}
# It passes any text on, and makes the shell complete file names.
TEXT = click.Path(readable=False)
_SET_BY_PROFILE = {name for profile in PROFILES.values() for name in profile}
_TRUTH_VALUES = ("true", "false", "yes", "no", "on", "off", "1", "0", "t", "f", "y", "n")
_SWITCH = "[true|false]"
_FIRST_HEADING = "Options"


def completing(
    choices: Sequence[str],
) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Return a callback with which the shell completes one of the choices."""

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(typed)]

    return complete


class Option(click.Option):
    """An option that passes its text on unchecked, since the settings check it."""

    def __init__(
        self,
        name: str,
        text: str,
        heading: str = _FIRST_HEADING,
        choices: Sequence[str] = (),
        **details: Any,
    ) -> None:
        details = {"type": TEXT, "metavar": "|".join(choices) or "TEXT", **details}
        if choices:
            details["shell_complete"] = completing(choices)
        super().__init__([f"--{name.replace('_', '-')}"], help=text, **details)
        self.heading = heading


def switch(name: str, text: str) -> Option:
    return Option(name, text, type=bool, metavar=_SWITCH)


QUIET = switch("quiet", "show results, warnings and errors, but no progress")
CONFIG = Option("config", "a YAML file of any of the settings below", metavar="FILE")
RUN = click.Argument(["run"], type=TEXT)
RUNS = (
    click.Argument(["names"], nargs=-1, metavar="[RUN]...", type=TEXT),
    Option("runs", "more runs, for `mlflow run -P runs=...`", metavar="RUN,..."),
)


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_switch_values(ctx, args))

    def invoke(self, ctx: click.Context) -> Any:
        from recil.cli.log_display import showing_logs  # Rich is slow to import

        with showing_logs(quiet=ctx.params.pop("quiet") or ctx.find_root().params["quiet"]):
            return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {_FIRST_HEADING: []}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                heading = getattr(parameter, "heading", _FIRST_HEADING)
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def command(
    *parameters: click.Parameter, example: str, **context: bool
) -> Callable[[Callable[..., int | None]], Command]:
    """Make a command of a function. Its docstring is the help, and it may return an exit status."""
    return click.command(
        cls=Command,
        params=[*parameters, QUIET],
        epilog=f"\b\nExample:\n  {example}",
        context_settings=CONTEXT_SETTINGS | context,
    )


def options_of(
    model: type[BaseModel], without: Container[str] = (), defaults: Mapping[str, Any] | None = None
) -> list[Option]:
    """Return an option for each described field. The help shows `defaults` over the fields' own."""
    options = []
    heading = _FIRST_HEADING
    for name, field in model.model_fields.items():
        heading = field.title or heading
        if not field.description or name in without:
            continue
        declared_default = None if field.is_required() else field.default
        default = declared_default
        if "profile" in model.model_fields and name in _SET_BY_PROFILE:
            default = "by profile"
        if defaults and name in defaults:
            default = defaults[name]
        details = _value_details(field.annotation)
        if name == "method" and declared_default:
            details["choices"] = list(BUILT_IN_METHODS)
        options.append(Option(name, field.description + _in_brackets(default), heading, **details))
    return options


def _in_brackets(default: object) -> str:
    if default in (None, {}, []):
        return ""
    return f" [{str(default).lower() if isinstance(default, bool) else default}]"


def with_switch_values(ctx: click.Context, words: list[str]) -> list[str]:
    """Add `true` to each bare switch, so that it does not take the next name for its value."""
    is_switch = {
        parameter.opts[0]: parameter.metavar == _SWITCH
        for parameter in ctx.command.params
        if isinstance(parameter, Option)
    }
    completed: list[str] = []
    for index, (word, following) in enumerate(pairwise([*words, ""])):
        option = word.replace("_", "-")
        completed.append(word)
        starts_another_command = not (ctx.allow_interspersed_args or word.startswith("-"))
        if word == "--" or starts_another_command:
            return completed + words[index + 1 :]
        if option not in is_switch:
            continue
        if is_switch[option] and not _are_truth_values(following):
            completed.append("true")
        elif following.startswith("--"):
            raise click.UsageError(f"Option '{word}' requires an argument.", ctx)
    return completed


def _are_truth_values(text: str) -> bool:
    """Return whether `text` is one truth value or, as a sweep takes them, several."""
    values = text.lower().replace(",", " ").split()
    return bool(values) and all(value in _TRUTH_VALUES for value in values)


def _value_details(annotation: Any) -> dict[str, Any]:
    if get_origin(annotation) is Literal:
        return {"choices": get_args(annotation)}
    if get_origin(annotation) is list:
        return {"metavar": "NAME", "multiple": True}
    if get_origin(annotation) is dict:
        return {"metavar": "NAME=VALUE,..."}
    if inner := get_args(annotation):  # optional, or annotated
        return _value_details(inner[0])
    return {"metavar": {bool: _SWITCH, int: "N", float: "X"}.get(annotation, "TEXT")}
