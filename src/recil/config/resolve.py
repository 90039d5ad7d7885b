"""Merges a run's settings.

Options override the settings file, which overrides the environment, which overrides the profile.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from recil.config import presets
from recil.config.paths import anchor_paths
from recil.config.settings import OPTIONAL_FOLDERS, MeterSettings, RunRequest, Settings
from recil.config.settings_file import read_settings_file
from recil.config.validation import AnySettings, flatten, validate
from recil.errors import InputError

_BUDGETS = {"memory_per_class", "memory_total"}


def resolve_settings(
    experiment: str | None, options: Mapping[str, Any], **defaults: Any
) -> RunRequest:
    """Return a run's merged and validated settings. An option of `None` counts as not given.

    If `experiment` is None, the settings file names it, and the default is `custom`.
    """
    chosen = {**defaults, **_chosen_by_user(options)}
    named_in_file = chosen.pop("experiment", experiment or "custom")
    experiment = experiment or named_in_file
    default_profile = presets.PROFILE_OF_DATA.get(str(chosen.get("data", "demo")), "practical")
    asked = validate(RunRequest, {"profile": default_profile, **chosen, "experiment": experiment})
    if str(named_in_file).lower() != asked.experiment:
        raise InputError(
            f"The settings are for {named_in_file}, but {experiment} was started.",
            "Start that experiment, or take `experiment` out of the settings.",
        )
    _refuse_conflicts(asked)
    given = asked.model_dump(
        exclude_unset=True,
        exclude={name for name in OPTIONAL_FOLDERS if getattr(asked, name) == "none"},
    )
    settings = validate(
        RunRequest, {**_defaults(asked), **given, "meter": resolve_meter(asked.meter)}
    )
    if settings.engine == "reference" and settings.precision == "bf16":
        raise InputError("The reference engine computes in fp32.", "Add --engine fast for bf16.")
    return settings


def resolve_learning(options: Mapping[str, Any]) -> RunRequest:
    """Return the settings of `recil learn`: those of `custom`, with the recommended defaults."""
    chosen = _chosen_by_user(options)
    if not chosen.get("data"):
        raise InputError(
            "There are no photos to learn from.",
            "Name a folder that has a folder for each class: recil learn photos",
        )
    return resolve_settings("custom", options, **_recommended(chosen.get("profile")))


def options_for_learn(profile: str) -> dict[str, Any]:
    """Return the options of the model that `learn` would deploy, on the split of a study."""
    own = {"effort": "normal", "validation": "split", "pretrained": profile != "quick"}
    of_the_study = ("profile", "inference_seconds")
    return {
        name: one for name, one in _recommended(profile).items() if name not in of_the_study
    } | own


def stands_for_learn(settings: Settings) -> bool:
    return options_for_learn(settings.profile).items() <= vars(settings).items()


def _recommended(profile: object) -> dict[str, Any]:
    is_quick = str(profile).strip().lower() == "quick"
    kept = presets.PROFILES["quick"] if is_quick else {}  # so that `quick` downloads nothing
    return {name: value for name, value in presets.RECOMMENDED.items() if name not in kept}


def resolve_options(model: type[AnySettings], options: Mapping[str, Any]) -> AnySettings:
    """Validate the options of a command that starts no run. `None` counts as not given."""
    given = {name: value for name, value in options.items() if value is not None}
    asked = validate(model, anchor_paths(given, Path.cwd()))
    meter = getattr(asked, "meter", None)
    return asked.model_copy(update={"meter": resolve_meter(meter)}) if meter else asked


def resolve_meter(name: str) -> str:
    """Return the validated meter. `auto` becomes the value of RECIL_METER, if that is set."""
    chosen = (os.environ.get("RECIL_METER") or "auto") if name == "auto" else name
    return validate(MeterSettings, {"meter": chosen}).meter


def overriding(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings `base` with `changes` applied.

    Either exemplar budget in `changes` replaces both in `base`. A method's settings are merged one
    by one.
    """
    replaced = _BUDGETS if _BUDGETS & changes.keys() else ()
    merged = {name: value for name, value in base.items() if name not in replaced} | dict(changes)
    if "method_settings" in base and "method_settings" in changes:
        merged["method_settings"] = method_settings_of(base) | method_settings_of(changes)
    return merged


def method_settings_of(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the method settings in `values`, by dotted name such as `main.epochs`.

    In this form, a change to one part of a schedule keeps its other parts.
    """
    alone = {
        "experiment": "custom",
        "profile": "paper",
        "method_settings": values.get("method_settings", {}),
    }
    return dict(flatten(validate(RunRequest, alone).method_settings))


def _chosen_by_user(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    config = given.pop("config", None)
    from_file = read_settings_file(Path(config)) if config else {}
    from_environment = {"data": os.environ["RECIL_DATA"]} if os.environ.get("RECIL_DATA") else {}
    return anchor_paths(from_environment | overriding(from_file, given), Path.cwd())


def require_thresholds(given: Collection[str], settings: Settings) -> None:
    """Refuse the `given` options if they are about a threshold that the model is not to have."""
    has_no_use = "threshold_photos" in given and not settings.error_target
    if not settings.unknown and ("refuse_known" in given or has_no_use):
        raise InputError("The model is to have no threshold for unknown parts.", "Add --unknown.")


def _refuse_conflicts(asked: RunRequest) -> None:
    if asked.increments and asked.experiment != "custom":
        raise InputError(
            f"{asked.experiment} uses the paper's increments, so --increments does not apply.",
            "Run `custom` for increments of your own.",
        )
    if asked.effort and asked.kind != "classifier" and asked.validation == "cross":
        raise InputError("--effort applies only to layer-lda, without tune.", "Leave it out.")
    if asked.sequence and asked.experiment != "exp2":
        raise InputError("Only exp2 has a choice of sequence.", "Leave --sequence out.")
    require_thresholds(asked.model_fields_set, asked)
    if asked.context and asked.train_context:
        raise InputError("--context and --train-context conflict.", "Give either one, not both.")
    if asked.memory_per_class and asked.memory_total:
        raise InputError(
            "There are two exemplar budgets.", "Give either --memory-per-class or --memory-total."
        )


def _defaults(asked: RunRequest) -> dict[str, Any]:
    """Return the defaults that follow from the profile, the backbone and the experiment."""
    defaults = dict(presets.PROFILES[asked.profile])
    given = asked.model_fields_set
    backbone = asked.backbone if "backbone" in given else defaults.get("backbone", asked.backbone)
    names_weights = backbone.startswith("hf:") or Path(backbone).is_absolute()
    if backbone in presets.BACKBONES_WITHOUT_WEIGHTS:
        defaults["pretrained"] = False
    elif names_weights or asked.method in presets.FROZEN_BACKBONE_METHODS:
        defaults["pretrained"] = True
    if asked.profile == "practical" and asked.method not in presets.FROZEN_BACKBONE_METHODS:
        defaults["augment"] = "shift"
    if backbone != "resnet18" or ("pretrained" in given and not asked.pretrained):
        defaults.pop("resnet18_weights", None)  # unused here, so it must not make runs differ
    if asked.memory_per_class or asked.memory_total:
        del defaults["memory_per_class"]
    elif asked.experiment == "exp3":
        defaults["memory_total"] = defaults.pop("memory_per_class") * presets.EXP3_MEMORY_CLASSES

    if asked.kind == "classifier" and asked.validation == "cross":
        defaults["effort"] = "normal"
    if asked.experiment == "exp2":
        defaults["sequence"] = asked.sequence or "1"
        defaults["increments"] = presets.EXP2_SEQUENCES[defaults["sequence"]]
    else:
        defaults["increments"] = presets.SEQUENCES.get(asked.experiment)
    if asked.experiment == "exp4" and not asked.is_order_free:
        defaults["joint_update"] = presets.EXP4_JOINT_UPDATE
    return defaults
