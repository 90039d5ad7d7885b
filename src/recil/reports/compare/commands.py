"""Builds the commands that repeat a setting's runs with a change."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from recil.config.presets import BUILT_IN_METHODS
from recil.config.resolve import resolve_settings
from recil.config.settings import RunRequest
from recil.config.validation import flatten
from recil.data.decoding import FULL_DEPTH
from recil.reports.compare.groups import RunGroup

_ALWAYS_NAMED = ("data", "method", "joint_update")
_NEVER_NAMED = ("experiment", "method_settings", "out", "dry_run")


def command_for(group: RunGroup, **changes: Any) -> str:
    """Return the `recil run` command that repeats a group's first run with `changes`."""
    settings = group.runs[0].settings | changes
    return _command("run", settings["experiment"], _needed_options(settings))


def commands_for_longer_training(groups: Sequence[RunGroup]) -> list[str]:
    """Return sweeps with twice the epochs. Groups that differ only in their method share one."""
    methods_by_command = defaultdict(list)
    for group in groups:
        settings = group.runs[0].settings
        options = _needed_options(settings | {"epoch_scale": 2 * settings["epoch_scale"]})
        options["seed"] = sorted({run.typed_settings.seed for run in group.runs})
        method = options.pop("method")
        command = _command("sweep", settings["experiment"], options)
        methods_by_command[command].append(method)
    return [
        f"{command} --method {shlex.quote(','.join(methods))}"
        for command, methods in methods_by_command.items()
    ]


def _needed_options(stored_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that reproduce a run, without those that follow from the others."""
    settings = dict(stored_settings)
    if settings.get("engine") == "reference":  # which always computes in fp32
        settings["precision"] = "auto"
    if settings.get("bit_depth") == FULL_DEPTH:  # which `auto` finds for any ordinary photos
        del settings["bit_depth"]

    experiment = settings["experiment"]
    options = {name: settings[name] for name in _ALWAYS_NAMED}
    # An option can change the defaults of later ones, and the profile changes the most.
    for name in ("profile", *RunRequest.model_fields):
        if name in _NEVER_NAMED or settings.get(name) is None:
            continue
        defaults = resolve_settings(experiment, options).model_dump(mode="json")
        if settings[name] != defaults[name]:
            options[name] = settings[name]

    method_settings = _needed_method_settings(settings, resolve_settings(experiment, options))
    if method_settings:
        options["method_settings"] = method_settings
    return options


def _needed_method_settings(settings: Mapping[str, Any], request: RunRequest) -> dict[str, Any]:
    """Return the stored method settings that differ from those which `request` would get.

    For a user's own method that is all of them: its defaults are unknown, because comparing and
    planning never execute its file.
    """
    if settings["method"] not in BUILT_IN_METHODS:
        return dict(flatten(settings["method_settings"]))

    from recil.training.method_lookup import find_method, method_settings_for  # imports torch

    method = find_method(settings["method"])
    wanted = method.Settings.with_changes(settings["method_settings"])
    defaults = method_settings_for(method, request.model_copy(update={"method_settings": {}}))
    wanted_items = flatten(wanted.model_dump(mode="json"))
    default_items = list(flatten(defaults.model_dump(mode="json")))
    return {name: value for name, value in wanted_items if (name, value) not in default_items}


def _command(verb: str, experiment: str, options: Mapping[str, Any]) -> str:
    words = ["recil", verb, experiment]
    # The schedule goes last, where it is easy to find and to edit.
    for name in sorted(options, key=lambda name: name == "joint_update"):
        words.append(f"--{name.replace('_', '-')}")
        words.append(_as_argument(options[name]))
    return shlex.join(words)


def _as_argument(value: Any) -> str:
    """Return a value as it is typed on the command line."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_as_argument(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ",".join(_as_argument(item) for item in value) or "[]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)
