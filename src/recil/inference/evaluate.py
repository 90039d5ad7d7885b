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
from recil.data.framing import darker_than_learned, framing_of
from recil.data.held_out import find_copies, seen_in_training, shares_sessions
from recil.data.ingestion import left_out_as_unreadable
from recil.data.labelled import read_labelled
from recil.data.layout import as_text
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import Stored, as_stored, decode_photos, open_store, rows_of
from recil.data.source import Source
from recil.errors import InputError, name_some
from recil.files import absolute
from recil.host import usable_cores
from recil.inference.deployed import Deployment, find_model
from recil.inference.risk_control import why_not_certified
from recil.inference.scorecard import Scorecard
from recil.inference.scoring import Seen, run_inference, score_photos
from recil.logs import log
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


@using_pixels()
def evaluate_model(name: str | Path, photos: str | Path, settings: EvaluateSettings) -> Evaluation:
    deployed = Deployment(find_model(name), 1, settings.runtime, usable_cores())
    model, run = deployed.model(), deployed.run
    max_error = (
        settings.max_error or model.max_error or (run and run.results.typed_settings.error_target)
    )
    refused_percent = _refused_percent(name, deployed, settings, has_limit=bool(max_error))
    split, warnings = _split_of(run) if run else (None, [])
    former_names = split.former_names if split else {}
    former_names = {old: new for old, new in former_names.items() if new in model.classes}
    if (
        run
        and run.results.settings.get("labels") == "none"
        and "labels" not in settings.model_fields_set
    ):
        settings = settings.model_copy(update={"labels": "none"})  # as for its test photos
    source, labelled, of_folder = read_labelled(
        absolute(photos), model.classes, former_names, settings
    )
    seen, faults = run_inference(model, source, labelled)
    warnings += of_folder + left_out_as_unreadable(faults, settings.skip_unreadable)
    framing, scored = Framing.described_by(model.preprocessing), score_photos(model, seen)
    warnings += darker_than_learned((one.used_bits for one in seen), framing.bit_depth)
    if not (tested := {one.answer.truth for one in scored if one.rank}):
        raise InputError(
            f"No photo of a learned class in {photos} can be decoded.", "Replace them."
        )
    if untested := [one for one in model.classes if one not in tested]:
        warnings.append(f"classes have no photo here ({len(untested):,}): {name_some(untested)}")
    copies, doubt = dict[str, str](), "a bare model does not say which photos it was trained on"
    if run and split:
        copies, of_copies, is_shared = _seen_by(run, split, seen)
        warnings, doubt = warnings + of_copies, why_not_certified(is_shared, untested) or ""

    scorecard = Scorecard(
        f"{model.title}, on {as_text(source.name)}",
        settings.out or default_folder(unique_name("evaluate", as_text(source.name)), "reports"),
        scored,
        settings.min_score,
        model.threshold,
        untested,
        copies,
        warnings,
        model.max_error,
        max_error or None,
        doubt or None,
    )
    if refused_percent is not None:
        scorecard = replace(scorecard, threshold=scorecard.threshold_for(refused_percent))
    for warning in scorecard.warnings:
        log.warning(warning)
    return Evaluation(scorecard, deployed, source, framing, refused_percent, bool(faults))


def _refused_percent(
    name: str | Path, deployed: Deployment, settings: EvaluateSettings, has_limit: bool
) -> float | None:
    """Return the share of known parts to fit a threshold for, or None to keep the model's."""
    model = deployed.model()
    if settings.refit and not deployed.run and Path(name).suffix != ".onnx":
        raise InputError(f"The record of {name} cannot be read.", "Restore its folder first.")
    if settings.refuse_known is None and not settings.refit:
        return None
    if model.threshold is None:
        if settings.refuse_known is None and has_limit:
            return None
        raise InputError(
            "The model has no threshold for unknown parts.",
            "Give its run one: recil update RUN --unknown",
        )
    own = (
        deployed.run.results.typed_settings.refuse_known
        if deployed.run
        else _DEFAULT_REFUSED_PERCENT
    )
    return own if settings.refuse_known is None else settings.refuse_known


def _split_of(run: Run) -> tuple[Catalog | None, list[str]]:
    try:
        return read_split(run), []
    except InputError as error:
        return None, [f"the photos are not checked against the training photos: {error.cause}"]


def _seen_by(
    run: Run, split: Catalog, seen: Sequence[Seen]
) -> tuple[dict[str, str], list[str], bool]:
    """Return the photos that repeat the run's own, warnings, and whether they share its sessions.

    Changed copies, and an older run's capture times, are found only while the data is there.
    """
    recipe, stored = run.results.typed_settings, dict[str, Stored]()
    store, photos = open_store(framing_of(recipe)), [one.photo for one in seen]
    with suppress(InputError):
        source = source_of(run)
        stored, _ = decode_photos(source, split.photos, framing_of(recipe))
    thumbnails = np.stack([one.thumbnail for one in seen])
    used = [one for one in split.photos if one.class_name not in split.retired]
    copies = find_copies(photos, thumbnails, used, rows_of(stored), store)
    repeated, warnings = seen_in_training(copies, split.one_session)
    train = [as_stored(one, stored[one.file]) if one.file in stored else one for one in split.train]
    return repeated, warnings, shares_sessions(photos, repeated, train)
