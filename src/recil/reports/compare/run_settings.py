"""Lists the settings that affect a run's results, and labels runs by those in which they differ.

Settings are handled as text, keyed by a dotted name such as `method_settings.main.epochs`.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from recil.config.declared import Trait
from recil.config.paths import method_name
from recil.config.presets import LEARN
from recil.config.resolve import has_learn_options
from recil.config.settings import RunRequest
from recil.config.validation import flatten
from recil.runs.results import Results

SEED_AND_ORDER_SETTINGS = RunRequest.names_with(Trait.SHUFFLES)
TASK_SETTINGS = RunRequest.names_with(Trait.TASKS)
_BOOKKEEPING_SETTINGS = RunRequest.names_with(Trait.BOOKKEEPING)

_METHOD_PREFIX = "method_settings."
_TUNING_SCHEDULE_PREFIXES = (f"{_METHOD_PREFIX}adapter_tuning.", f"{_METHOD_PREFIX}full_tuning.")
# Labels and tables name these settings first, in this order.
_NAMED_FIRST = (
    "method",
    "trained_by",
    "data",
    "experiment",
    "profile",
    "backbone",
    "engine",
    "joint_update",
)

# The value at which each of the methods' optional features is off. A run with a feature that is
# off trains like a run without that setting, so the setting does not tell the two apart.
_OFF_VALUES = {
    "balanced": "false",
    "frozen_stages": "0",
    "frozen_statistics": "false",
    "imprint": "false",
    "initial_scale": "1.0",
    "least_steps": "0",
    "mixed_precision": "false",
    "most_epochs": "1000000",
    "optimiser": "sgd",
    "rebalance": "false",
    "recursive": "false",
    "rotations": "0",
    "tune": "false",
    "warm_up": "0.0",
}


def effective_settings(run: Results) -> dict[str, str]:
    """Return the settings that affect a run's results, with its device and its energy source."""
    values = _stated_values(run) if run.is_tracked else _training_values(run)
    values["trained_by"] = "user" if run.is_tracked else "recil"
    if any(run.increments):  # a tracked program may not count its classes
        values["increments"] = run.increments
    values["device"] = run.environment.get("device")
    values["energy_source"] = run.energy_source

    settings = {name: _as_text(value) for name, value in flatten(values)}
    return {name: text for name, text in settings.items() if _has_effect(name, settings)}


def method_label(run: Results) -> str:
    """Return the short name of a run's method. It is `learn` for the model that `learn` deploys."""
    if not run.is_tracked and has_learn_options(run.typed_settings):
        return LEARN
    return run.settings["method"] if run.is_tracked else method_name(run.settings["method"])


def _training_values(run: Results) -> dict[str, Any]:
    typed_settings = run.typed_settings
    names = type(typed_settings).model_fields.keys() - _BOOKKEEPING_SETTINGS
    # A setting that is newer than the run has its default.
    values = {name: getattr(typed_settings, name) for name in sorted(names)}
    if run.is_domain_incremental and typed_settings.context_map:  # its order is that of the tasks
        values["scenario"] = list(typed_settings.context_map)
    # Only a classifier has an effort, which is what tells it from an experiment with its method.
    values.setdefault("effort", None)
    if has_learn_options(typed_settings):
        values["method"] = LEARN
    return values


def _stated_values(run: Results) -> dict[str, Any]:
    """Return what the user has stated about a tracked run."""
    values = {name: run.settings[name] for name in ("method", "data", "seed")}
    params = run.settings["params"]
    values["method_settings"] = {name: params[name] for name in params if name != "seed"}
    return {name: value for name, value in values.items() if value is not None}


def _has_effect(name: str, settings: Mapping[str, str]) -> bool:
    if settings[name] == _off_value(name):
        return False
    if name == f"{_METHOD_PREFIX}mixed_precision":
        return settings.get("precision") == "bf16"
    if name.startswith(_TUNING_SCHEDULE_PREFIXES):
        return settings.get(f"{_METHOD_PREFIX}tune") == "true"
    return True


def _off_value(name: str) -> str | None:
    last_part = name.rpartition(".")[2]
    return _OFF_VALUES.get(last_part)


def _as_text(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value)


def differing_names(all_settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the names of the settings whose values differ, the most telling first."""
    names = {name for settings in all_settings for name in settings}
    return [name for name in sorted(names, key=_naming_order) if _differs(name, all_settings)]


def _differs(name: str, all_settings: Sequence[Mapping[str, str]]) -> bool:
    if name.startswith(_METHOD_PREFIX):  # compared only among the runs of one method
        methods = {settings["method"] for settings in all_settings}
        methods_and_values = {(settings["method"], settings.get(name)) for settings in all_settings}
        return len(methods_and_values) > len(methods)
    values = {settings[name] for settings in all_settings if name in settings}
    return len(values) > 1


def _naming_order(name: str) -> tuple[int, str]:
    if name in _NAMED_FIRST:
        return _NAMED_FIRST.index(name), name
    if name.startswith(_TUNING_SCHEDULE_PREFIXES):  # after `tune`, which is the better label
        return len(_NAMED_FIRST) + 1, name
    return len(_NAMED_FIRST), name


def labels_for(all_settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Return a label for each group's settings, such as "podnet, memory_per_class=5".

    A label has the method, and only the settings that are needed to tell the group from the rest.
    """
    short_paths = _short_paths(all_settings)
    return [_label(settings, all_settings, short_paths) for settings in all_settings]


def _label(
    settings: Mapping[str, str],
    all_settings: Sequence[Mapping[str, str]],
    short_paths: Mapping[str, str],
) -> str:
    method = settings["method"]
    parts = [short_paths.get(method, method)]
    # The groups that the label so far would also describe.
    matching = [other for other in all_settings if other["method"] == method]
    for name in differing_names(matching):
        if _differs(name, matching):
            value = settings.get(name, _off_value(name) or "none")
            parts.append(f"{name.removeprefix(_METHOD_PREFIX)}={short_paths.get(value, value)}")
            matching = [other for other in matching if other.get(name) == settings.get(name)]
    return ", ".join(parts)


def _short_paths(all_settings: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Map each value that is an absolute path to its last part, unless that would be ambiguous."""
    values = {value for settings in all_settings for value in settings.values()}
    last_parts = {value: PurePath(value).name for value in values if value.startswith("/")}
    counts = Counter(last_parts.values())
    return {path: name for path, name in last_parts.items() if counts[name] == 1}
