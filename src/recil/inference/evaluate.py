"""Scores a run's deployed model on a folder of labelled photos."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recil.config.commands import EvaluateSettings
from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.decoding import Framing
from recil.data.framing import bit_depth_warnings, framing_of
from recil.data.held_out import find_copies, seen_in_training, shares_sessions
from recil.data.ingestion import skip_or_refuse_unreadable
from recil.data.labelled import read_labelled
from recil.data.layout import as_text
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import StoredPhoto, as_stored, decode_photos, open_store, rows_of
from recil.data.source import Source
from recil.errors import InputError, list_some
from recil.files import absolute
from recil.host import usable_cores
from recil.inference.deployed import Deployment, find_model
from recil.inference.risk_control import why_not_certified
from recil.inference.scorecard import Scorecard
from recil.inference.scoring import ImageResult, ScoredAnswer, run_inference, score_photos
from recil.logs import log
from recil.models.onnx_runner import Model
from recil.runs.folder import Run, default_folder, unique_name
from recil.runs.split_file import read_split, source_of

_DEFAULT_REFUSED_PERCENT = Settings.model_fields["refuse_known"].default


class Evaluation(NamedTuple):
    """A scorecard, with what is needed to write its page and to store its thresholds."""

    scorecard: Scorecard
    deployed: Deployment
    source: Source
    framing: Framing
    refused_percent: float | None  # of known parts, if the threshold for `unknown` was fitted anew
    has_unreadable_photos: bool


class _TrainingOverlap(NamedTuple):
    """What the evaluated photos have in common with those that the model was trained on."""

    seen: dict[str, str]  # as in `Scorecard`
    warnings: list[str]
    doubt: str | None  # why the photos cannot certify an error threshold


@using_pixels()
def evaluate_model(name: str | Path, photos: str | Path, settings: EvaluateSettings) -> Evaluation:
    """Score an .onnx file, or a run's deployed model, on labelled photos. Nothing is written."""
    deployed = Deployment(
        find_model(name), threads=1, runtime=settings.runtime, workers=usable_cores()
    )
    model = deployed.model()
    run = deployed.run
    max_error = _max_error(settings, model, run)
    refused_percent = _refused_percent(name, deployed, settings, has_limit=max_error is not None)
    split, warnings = _split_of(run)

    source, labelled, label_warnings = read_labelled(
        absolute(photos),
        model.classes,
        _former_names(split, model),
        _as_the_run_reads(settings, run),
    )
    warnings += label_warnings

    results, faults = run_inference(model, source, labelled)
    warnings += skip_or_refuse_unreadable(faults, settings.skip_unreadable)
    framing = Framing.from_metadata(model.preprocessing)
    warnings += bit_depth_warnings((result.used_bits for result in results), framing.bit_depth)

    scored = score_photos(model, results)
    untested = _untested_classes(model, scored, photos)
    if untested:
        warnings.append(f"classes have no photo here ({len(untested):,}): {list_some(untested)}")
    overlap = _training_overlap(run, split, results, untested)
    warnings += overlap.warnings

    source_name = as_text(source.name)
    scorecard = Scorecard(
        title=f"{model.title}, on {source_name}",
        folder=settings.out or default_folder(unique_name("evaluate", source_name), "reports"),
        scored=scored,
        min_score=settings.min_score,
        threshold=model.threshold,
        untested_classes=untested,
        seen=overlap.seen,
        warnings=warnings,
        promised_error=model.max_error,
        max_error=max_error,
        doubt=overlap.doubt,
        manual_classes=_still_manual(run, model, untested),
    )
    if refused_percent is not None:
        scorecard = replace(scorecard, threshold=scorecard.threshold_for(refused_percent))
    for warning in warnings:
        log.warning(warning)
    return Evaluation(
        scorecard=scorecard,
        deployed=deployed,
        source=source,
        framing=framing,
        refused_percent=refused_percent,
        has_unreadable_photos=bool(faults),
    )


def _max_error(settings: EvaluateSettings, model: Model, run: Run | None) -> float | None:
    """Return the limit on wrong answers to fit a threshold for, in percent, if there is one."""
    limit_of_run = run.results.typed_settings.error_target if run else None
    return settings.max_error or model.max_error or limit_of_run or None


def _refused_percent(
    name: str | Path, deployed: Deployment, settings: EvaluateSettings, has_limit: bool
) -> float | None:
    """Return the share of known parts that a new novelty threshold may refuse, in percent.

    It is None if the model's own threshold is to stay.
    """
    model = deployed.model()
    if settings.refit and not deployed.run and Path(name).suffix != ".onnx":
        raise InputError(f"The record of {name} cannot be read.", "Restore its folder first.")

    is_given = settings.refuse_known is not None
    if not is_given and not settings.refit:
        return None
    if model.threshold is None:
        if not is_given and has_limit:  # the refit is for the error threshold alone
            return None
        raise InputError(
            "The model has no threshold for unknown parts.",
            "Give its run one: recil update RUN --unknown",
        )

    if is_given:
        return settings.refuse_known
    if deployed.run:
        return deployed.run.results.typed_settings.refuse_known
    return _DEFAULT_REFUSED_PERCENT


def _split_of(run: Run | None) -> tuple[Catalog | None, list[str]]:
    """Return the run's catalog if it can be read, and a warning if it is lost."""
    if run is None:
        return None, []
    try:
        return read_split(run), []
    except InputError as error:
        return None, [f"the photos are not checked against the training photos: {error.cause}"]


def _former_names(split: Catalog | None, model: Model) -> dict[str, str]:
    """Return the present name of each of the model's renamed classes, by its former name."""
    if split is None:
        return {}
    return {former: name for former, name in split.former_names.items() if name in model.classes}


def _as_the_run_reads(settings: EvaluateSettings, run: Run | None) -> EvaluateSettings:
    """Ignore tables of labels if the run does so for its test photos, unless --labels is given."""
    run_ignores_tables = run is not None and run.results.settings.get("labels") == "none"
    if run_ignores_tables and "labels" not in settings.model_fields_set:
        return settings.model_copy(update={"labels": "none"})
    return settings


def _untested_classes(
    model: Model, scored: Sequence[ScoredAnswer], photos: str | Path
) -> list[str]:
    """Return the model's classes that have no photo. Raise `InputError` if that is all of them."""
    tested = {item.answer.truth for item in scored if item.rank}
    if not tested:
        cause = f"No photo of a learned class in {photos} can be decoded."
        raise InputError(cause, "Replace them.")
    return [name for name in model.classes if name not in tested]


def _still_manual(run: Run | None, model: Model, untested: Sequence[str]) -> list[str]:
    """Return the model's manual classes, unless these photos test them all in place of a trial."""
    deployed = run.results.deployed_task if run else None
    manual = list(deployed.manual_classes) if deployed else model.manual_classes
    return [] if set(manual).isdisjoint(untested) else manual


def _training_overlap(
    run: Run | None, split: Catalog | None, results: Sequence[ImageResult], untested: Sequence[str]
) -> _TrainingOverlap:
    """Find the photos that repeat the run's own, and whether any are from its sessions.

    Edited copies, and capture times that the split lacks, are found only while the data is there.
    """
    if run is None or split is None:
        doubt = "a bare model does not say which photos it was trained on"
        return _TrainingOverlap(seen={}, warnings=[], doubt=doubt)

    framing = framing_of(run.results.typed_settings)
    store = open_store(framing)
    stored: dict[str, StoredPhoto] = {}
    with suppress(InputError):
        stored, _ = decode_photos(source_of(run), split.photos, framing)

    photos = [result.photo for result in results]
    thumbnails = np.stack([result.thumbnail for result in results])
    photos_of_run = [photo for photo in split.photos if photo.class_name not in split.retired]
    copies = find_copies(photos, thumbnails, photos_of_run, rows_of(stored), store)
    seen, warnings = seen_in_training(copies, split.one_session)

    training_photos = [
        as_stored(photo, stored[photo.file]) if photo.file in stored else photo
        for photo in split.train
    ]
    is_from_same_sessions = shares_sessions(photos, seen, training_photos)
    return _TrainingOverlap(seen, warnings, why_not_certified(is_from_same_sessions, untested))
