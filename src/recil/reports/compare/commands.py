"""Builds the commands that repeat a setting's runs with a change."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from recil.config.resolve import resolve_settings
from recil.config.settings import RunRequest
from recil.config.validation import flatten
from recil.data.decoding import FULL_DEPTH
from recil.reports.compare.groups import RunGroup

_ALWAYS_NAMED = ("data", "method", "joint_update")
_NEVER_NAMED = ("experiment", "method_settings", "out", "dry_run")


def command_for(group: RunGroup, **changes: Any) -> str:
    """Return a `recil run` command, without options that its experiment and profile imply."""
    stored = group.runs[0].settings | changes
    return _command("run", stored["experiment"], _options(stored))


def commands_for_longer_training(groups: Sequence[RunGroup]) -> list[str]:
    """Return sweeps with twice the epochs. Groups that differ only in their method share one."""
    methods = defaultdict(list)
    for group in groups:
        stored = group.runs[0].settings
        options = _options(stored | {"epoch_scale": 2 * stored["epoch_scale"]})
        options["seed"] = sorted({run.typed_settings.seed for run in group.runs})
        method = options.pop("method")
        methods[_command("sweep", stored["experiment"], options)].append(method)
    return [f"{rest} --method {shlex.quote(','.join(own))}" for rest, own in methods.items()]


def _options(stored: dict[str, Any]) -> dict[str, Any]:
    stored.setdefault("resnet18_weights", RunRequest.model_fields["resnet18_weights"].default)
    experiment = stored["experiment"]
    if stored.get("engine") == "reference":
        stored["precision"] = "auto"
    if stored.get("bit_depth") == FULL_DEPTH:  # as `auto` finds for any ordinary photos
        del stored["bit_depth"]
    options = {name: stored[name] for name in _ALWAYS_NAMED}
    for name in ("profile", *RunRequest.model_fields):
        implied = resolve_settings(experiment, options).model_dump(mode="json")[name]
        if name not in _NEVER_NAMED and stored.get(name) not in (None, implied):
            options[name] = stored[name]
    if own := _changed_method_settings(stored, resolve_settings(experiment, options)):
        options["method_settings"] = own
    return options


def _command(verb: str, experiment: str, options: Mapping[str, Any]) -> str:
    words = ["recil", verb, experiment]
    for name in sorted(options, key=lambda name: name == "joint_update"):
        words += [f"--{name.replace('_', '-')}", _typed(options[name])]
    return shlex.join(words)


def _changed_method_settings(stored: Mapping[str, Any], run: RunRequest) -> dict[str, Any]:
    """Return the method settings that the command must give to reproduce the stored run.

    For a user's own method that is all of them: its defaults are unknown, because planning never
    executes its file.
    """
    from recil.config.presets import BUILT_IN_METHODS
    from recil.training.method_lookup import find_method, method_settings_for

    if stored["method"] not in BUILT_IN_METHODS:
        return dict(flatten(stored["method_settings"]))
    method = find_method(stored["method"])
    wanted = method.Settings.with_changes(stored["method_settings"]).model_dump(mode="json")
    asked = run.model_copy(update={"method_settings": {}})
    usual = dict(flatten(method_settings_for(method, asked).model_dump(mode="json")))
    return {name: value for name, value in flatten(wanted) if (name, value) not in usual.items()}


def _typed(value: Any) -> str:
    """Return a value as it is typed on the command line."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_typed(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ",".join(map(_typed, value)) or "[]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool | None) else str(value)
