"""Merges the sources of a command's settings into one validated object.

Options override the settings file, which overrides the environment, which overrides the profile.
An option whose value is None counts as not given.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from recil.config import presets
from recil.config.paths import anchor_paths
from recil.config.settings import OPTIONAL_FOLDERS, MeterSettings, RunRequest, Settings
from recil.config.settings_file import read_settings_file
from recil.config.tracking import TrackSettings
from recil.config.validation import AnySettings, flatten, validate
from recil.errors import InputError

EXEMPLAR_BUDGETS = ("memory_per_class", "memory_total", "memory_mb")


def resolve_settings(
    experiment: str | None, options: Mapping[str, Any], **defaults: Any
) -> RunRequest:
    """Return a run's merged and validated settings, or raise `InputError`.

    Args:
        experiment: `exp1` to `exp4`, or `custom`. With None, the settings file names it, and the
            default is `custom`.
        options: The user's options, among which `config` may name a settings file.
        **defaults: Values that override the profile, but nothing that the user has given.
    """
    requested = _validate_request(experiment, defaults | _user_values(options))
    _refuse_conflicts(requested)

    disabled_folders = {name for name in OPTIONAL_FOLDERS if getattr(requested, name) == "none"}
    given = requested.model_dump(exclude_unset=True, exclude=disabled_folders)
    values = _implied_defaults(requested) | given
    values["meter"] = resolve_meter(requested.meter)

    settings = validate(RunRequest, values)
    if settings.engine == "reference" and settings.precision == "bf16":
        raise InputError("The reference engine computes in fp32.", "Add --engine fast for bf16.")
    return settings


def resolve_learning(options: Mapping[str, Any]) -> RunRequest:
    """Return the settings of `recil learn`: those of `custom`, with the recommended defaults."""
    user_values = _user_values(options)
    if not user_values.get("data"):
        raise InputError(
            "There are no photos to learn from.",
            "Name a folder that has a folder for each class: recil learn photos",
        )
    defaults = _learn_defaults(user_values.get("profile"))
    return resolve_settings("custom", options, **defaults)


def resolve_options(model: type[AnySettings], options: Mapping[str, Any]) -> AnySettings:
    """Return the validated options of a command that starts no run."""
    settings = validate(model, anchor_paths(_without_none(options), Path.cwd()))
    if meter := getattr(settings, "meter", None):
        return settings.model_copy(update={"meter": resolve_meter(meter)})
    return settings


def resolve_tracking(options: Mapping[str, Any]) -> TrackSettings:
    """Return the validated options of `track`. Its `data` and `method` are names, not paths."""
    settings = validate(TrackSettings, _without_none(options))
    return settings.model_copy(update={"meter": resolve_meter(settings.meter)})


def resolve_meter(name: str) -> str:
    """Return the validated meter. `auto` becomes the value of RECIL_METER, if that is set."""
    if name == "auto":
        name = os.environ.get("RECIL_METER") or "auto"
    return validate(MeterSettings, {"meter": name}).meter


def options_for_learn(profile: str) -> dict[str, Any]:
    """Return the options with which a study runs the model that `recil learn` would deploy.

    It is validated on the same split as the study's other methods, and not by cross-validation.
    """
    options = _learn_defaults(profile)
    for set_by_study in ("profile", "inference_seconds"):
        options.pop(set_by_study, None)
    options["effort"] = "normal"
    options["validation"] = "split"
    options["pretrained"] = profile != "quick"
    return options


def has_learn_options(settings: Settings) -> bool:
    """Return whether `settings` include all of `options_for_learn`."""
    return options_for_learn(settings.profile).items() <= vars(settings).items()


def merge_settings(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings `base` with `changes` applied.

    An exemplar budget in `changes` replaces any in `base`. A method's settings are merged one
    by one.
    """
    merged = dict(base)
    if any(budget in changes for budget in EXEMPLAR_BUDGETS):
        for budget in EXEMPLAR_BUDGETS:
            merged.pop(budget, None)
    merged.update(changes)
    if "method_settings" in base and "method_settings" in changes:
        merged["method_settings"] = method_settings_of(base) | method_settings_of(changes)
    return merged


def method_settings_of(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the method settings in `values`, by dotted name such as `main.epochs`.

    In this form, a change to one part of a schedule keeps its other parts.
    """
    method_settings = values.get("method_settings", {})
    required = {"experiment": "custom", "profile": "paper"}  # any values would do
    parsed = validate(RunRequest, required | {"method_settings": method_settings})
    return dict(flatten(parsed.method_settings))


def refuse_unused_threshold_options(given: Collection[str], settings: Settings) -> None:
    """Refuse the `given` options if they are about a threshold that the model is not to have."""
    if settings.unknown:
        return
    has_unused_photos = "threshold_photos" in given and not settings.error_target
    if "refuse_known" in given or has_unused_photos:
        raise InputError("The model is to have no threshold for unknown parts.", "Add --unknown.")


def _without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _user_values(options: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the environment, the settings file and the options, and make all paths absolute."""
    given = _without_none(options)
    config = given.pop("config", None)
    from_file = read_settings_file(Path(config)) if config else {}

    values = {}
    if data := os.environ.get("RECIL_DATA"):
        values["data"] = data
    values.update(merge_settings(from_file, given))
    return anchor_paths(values, Path.cwd())


def _validate_request(experiment: str | None, values: Mapping[str, Any]) -> RunRequest:
    """Validate what has been asked for, before the profile's defaults are filled in."""
    values = dict(values)
    named_in_file = values.pop("experiment", experiment or "custom")
    experiment = experiment or named_in_file
    data = str(values.get("data", "demo"))
    default_profile = presets.PROFILE_OF_DATA.get(data, "practical")

    requested = validate(
        RunRequest, {"profile": default_profile, **values, "experiment": experiment}
    )
    if str(named_in_file).lower() != requested.experiment:
        raise InputError(
            f"The settings are for {named_in_file}, but {experiment} was started.",
            "Start that experiment, or take `experiment` out of the settings.",
        )
    return requested


def _refuse_conflicts(requested: RunRequest) -> None:
    if requested.increments and requested.experiment != "custom":
        raise InputError(
            f"{requested.experiment} uses the paper's increments, so --increments does not apply.",
            "Run `custom` for increments of your own.",
        )
    if requested.effort and requested.kind != "classifier" and requested.validation == "cross":
        raise InputError("--effort applies only to layer-lda, without tune.", "Leave it out.")
    if requested.sequence and requested.experiment != "exp2":
        raise InputError("Only exp2 has a choice of sequence.", "Leave --sequence out.")
    refuse_unused_threshold_options(requested.model_fields_set, requested)
    if requested.context and requested.train_context:
        raise InputError("--context and --train-context conflict.", "Give either one, not both.")
    if len(_given_budgets(requested)) > 1:
        raise InputError(
            "There are two exemplar budgets.",
            "Give only one of --memory-per-class, --memory-total and --memory-mb.",
        )
    if requested.data_root and requested.data not in presets.BENCHMARKS:
        raise InputError(
            f"--data-root is for the benchmarks: {', '.join(presets.BENCHMARKS)}.",
            "Give --data one of them, or give it your folder and leave --data-root out.",
        )
    if requested.scenario == "domain":
        _refuse_conflicts_with_domains(requested)


def _refuse_conflicts_with_domains(requested: RunRequest) -> None:
    if requested.experiment != "custom" or requested.increments:
        raise InputError(
            "With --scenario domain, the contexts are the tasks.",
            "Run `custom`, without --increments.",
        )
    if requested.context or requested.train_context:
        raise InputError(
            "With --scenario domain, each context is learned in turn.",
            "To learn only some, name those in --context-map.",
        )
    if requested.kind == "classifier":
        raise InputError(
            "`learn` and --effort fit all photos at once, so they have no domain scenario.",
            "Use `recil run custom --method layer-lda --scenario domain`.",
        )


def _given_budgets(requested: RunRequest) -> list[str]:
    return [name for name in EXEMPLAR_BUDGETS if getattr(requested, name)]


def _learn_defaults(profile: object) -> dict[str, Any]:
    """Return the defaults of `recil learn`. `profile` is as the user wrote it, or None."""
    defaults = dict(presets.LEARN_DEFAULTS)
    if str(profile).strip().lower() == "quick":
        for name in presets.PROFILES["quick"]:  # it keeps its tiny network, and downloads nothing
            defaults.pop(name, None)
    return defaults


def _implied_defaults(requested: RunRequest) -> dict[str, Any]:
    """Return the profile's defaults, adapted to the data, the network and the experiment."""
    defaults = dict(presets.PROFILES[requested.profile])
    if requested.data in presets.BENCHMARKS:
        _adapt_to_benchmark(defaults, requested)
    _adapt_to_backbone(defaults, requested)
    _adapt_to_method(defaults, requested)
    _adapt_to_experiment(defaults, requested)
    return defaults


def _adapt_to_benchmark(defaults: dict[str, Any], requested: RunRequest) -> None:
    defaults |= presets.BENCHMARKS[requested.data]
    has_tasks = requested.increments or requested.experiment != "custom"
    has_one_fit = requested.kind == "classifier" or requested.context or requested.train_context
    if requested.data == presets.DOMAIN_BENCHMARK and not (has_tasks or has_one_fit):
        defaults["scenario"] = "domain"
    if requested.profile != "paper":
        return

    defaults |= presets.BENCHMARK_TRAINING
    has_own_backbone = "backbone" in requested.model_fields_set
    if has_own_backbone and requested.backbone not in presets.BUILT_IN_BACKBONES:
        del defaults["batch_size"]  # as in PILOT, a pretrained network gets small batches at 224 px
    else:
        defaults |= presets.OWN_TRAINING.get(requested.data, {})


def _adapt_to_backbone(defaults: dict[str, Any], requested: RunRequest) -> None:
    given = requested.model_fields_set
    backbone = requested.backbone
    if "backbone" not in given:
        backbone = defaults.get("backbone", backbone)

    names_weights = backbone.startswith("hf:") or Path(backbone).is_absolute()
    if backbone in presets.BACKBONES_WITHOUT_WEIGHTS:
        defaults["pretrained"] = False
    elif names_weights or requested.method in presets.PRETRAINED_METHODS:
        defaults["pretrained"] = True

    declines_weights = "pretrained" in given and not requested.pretrained
    if backbone != "resnet18" or declines_weights:
        defaults.pop("resnet18_weights", None)  # unused here, so it must not make runs differ


def _adapt_to_method(defaults: dict[str, Any], requested: RunRequest) -> None:
    trains_backbone = requested.method not in presets.FROZEN_BACKBONE_METHODS
    if requested.profile == "practical" and trains_backbone:
        defaults["augment"] = "shift"
    if requested.kind == "classifier" and requested.validation == "cross":
        defaults["effort"] = "normal"


def _adapt_to_experiment(defaults: dict[str, Any], requested: RunRequest) -> None:
    if _given_budgets(requested):
        del defaults["memory_per_class"]
    elif requested.data in presets.BENCHMARKS and requested.profile == "paper":
        del defaults["memory_per_class"]
        defaults["memory_total"] = presets.BENCHMARK_EXEMPLARS
    elif requested.experiment == "exp3":
        defaults["memory_total"] = defaults.pop("memory_per_class") * presets.EXP3_MEMORY_CLASSES

    if requested.experiment == "exp2":
        sequence = requested.sequence or "1"
        defaults["sequence"] = sequence
        defaults["increments"] = presets.EXP2_SEQUENCES[sequence]
    else:
        defaults["increments"] = presets.SEQUENCES.get(requested.experiment)

    if requested.experiment == "exp4" and not requested.is_order_free:
        defaults["joint_update"] = presets.EXP4_JOINT_UPDATE
