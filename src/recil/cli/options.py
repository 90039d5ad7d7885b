"""Makes a command's options from its declared settings."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Container, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from recil.config.paths import comma_separated
from recil.config.presets import PROFILES

_SET_BY_PROFILE = {name for profile in PROFILES.values() for name in profile}
_METAVARS = {bool: "true|false", int: "N", float: "X"}


def add_option(parser: ArgumentParser, name: str, **details: Any) -> None:
    """Add `--two-words`, and unseen `--two_words`, which is how `mlflow run -P` passes it on."""
    parser.add_argument(f"--{name.replace('_', '-')}", dest=name, default=SUPPRESS, **details)
    if "_" in name:
        parser.add_argument(f"--{name}", default=SUPPRESS, **{**details, "help": SUPPRESS})


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder, or its MLflow run id")


def add_runs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run",
        nargs="*",
        metavar="RUN",
        help="a run's folder or MLflow id, a folder of runs, or an MLflow experiment's name or id; "
        "without any, the current experiment",
    )
    add_option(parser, "runs", metavar="RUN,...", help="the same, for `mlflow run -P runs=...`")


def split_runs(arguments: Namespace) -> tuple[list[str], dict[str, Any]]:
    """What `add_runs` has read, and the other options."""
    options = dict(vars(arguments))
    return [*options.pop("run"), *comma_separated(options.pop("runs", ""))], options


def add_config(parser: ArgumentParser) -> None:
    add_option(parser, "config", metavar="FILE", help="a YAML file of any of the settings below")


def add_settings(
    parser: ArgumentParser,
    model: type[BaseModel],
    without: Container[str] = (),
    defaults: Mapping[str, Any] | None = None,
) -> None:
    """An option for each described field. All take text, which the model then reads.

    The help shows `defaults` in place of the fields' own.
    """
    defaults = defaults or {}
    for name, field in model.model_fields.items():
        if field.description and name not in without:
            by_profile = "profile" in model.model_fields and name in _SET_BY_PROFILE
            own_default = None if field.is_required() else field.default
            default = defaults.get(name, "by profile" if by_profile else own_default)
            add_option(parser, name, metavar=_metavar(field.annotation), help=_help(field, default))


def _metavar(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "|".join(get_args(annotation))
    if get_origin(annotation) is dict:
        return "NAME=VALUE,..."
    if inner := get_args(annotation):  # optional, or annotated
        return _metavar(inner[0])
    return _METAVARS.get(annotation, "TEXT")


def _help(field: FieldInfo, default: Any) -> str:
    text = str(field.description).replace("%", "%%")
    if default in (None, {}):
        return text
    return f"{text} [{str(default).lower()}]"
