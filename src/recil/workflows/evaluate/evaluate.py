"""Scores a run's deployed model on a folder of labelled photos, and writes the results."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.decoding import Framing
from recil.data.framing import darker_than_learned, framing_of
from recil.data.held_out import exact_copies, near_copies, seen_in_training
from recil.data.ingestion import left_out_as_unreadable, rows_of
from recil.data.labelled import read_labelled
from recil.data.layout import as_text
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import open_store
from recil.data.sources import open_source
from recil.runs.deployed import Deployment, find_model
from recil.runs.folder import Run
from recil.runs.naming import default_folder, unique_name
from recil.runs.split_file import read_split
from recil.support.errors import InputError, name_some
from recil.support.files import absolute
from recil.support.host import usable_cores
from recil.support.logs import log
from recil.support.outputs import claim_for_output
from recil.workflows.evaluate.page import FILES, write_results
from recil.workflows.evaluate.refit import store_threshold
from recil.workflows.evaluate.scorecard import Scorecard
from recil.workflows.evaluate.scoring import Scored, score_photos
from recil.workflows.evaluate.settings import EvaluateSettings

_DEFAULT_REFUSED_PERCENT = Settings.model_fields["refuse_known"].default


@using_pixels()
def evaluate_model(name: str | Path, photos: str | Path, settings: EvaluateSettings) -> Scorecard:
    deployed = Deployment(find_model(name), 1, settings.runtime, usable_cores())
    model, run = deployed.model(), deployed.run
    refused_percent = _refused_percent(name, deployed, settings)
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
    if settings.out:
        claim_for_output(settings.out, FILES)
    scored, faults = score_photos(model, source, labelled)
    warnings += of_folder + left_out_as_unreadable(faults, settings.skip_unreadable)
    framing = Framing.described_by(model.preprocessing)
    warnings += darker_than_learned((one.used_bits for one in scored), framing.bit_depth)
    if not (tested := {one.answer.truth for one in scored if one.rank}):
        raise InputError(
            f"No photo of a learned class in {photos} can be decoded.", "Replace them."
        )
    if untested := [one for one in model.classes if one not in tested]:
        warnings.append(f"classes have no photo here ({len(untested):,}): {name_some(untested)}")
    seen, of_copies = (
        _seen_by(run, split, [one for one in scored if one.rank]) if run and split else ({}, [])
    )

    scorecard = Scorecard(
        f"{model.title}, on {as_text(source.name)}",
        settings.out or default_folder(unique_name("evaluate", as_text(source.name)), "reports"),
        scored,
        settings.min_score,
        model.threshold,
        untested,
        seen,
        warnings + of_copies,
    )
    if refused_percent is not None:
        scorecard = replace(scorecard, threshold=scorecard.threshold_for(refused_percent))
    for warning in scorecard.warnings:
        log.warning(warning)
    claim_for_output(scorecard.folder, FILES)
    write_results(scorecard, source, framing)
    if settings.refit and refused_percent is not None:
        if seen:
            raise InputError(
                "The threshold is not stored: fitted on training photos, it refuses most new ones.",
                "Take the photos that are named above out of the folder.",
            )
        store_threshold(deployed, scorecard, absolute(photos), refused_percent)
    elif refused_percent is not None:
        log.warning("this threshold is only a trial. To write it into the model, add --refit")
    return scorecard


def _refused_percent(
    name: str | Path, deployed: Deployment, settings: EvaluateSettings
) -> float | None:
    """Return the share of known parts to fit a threshold for, or None to keep the model's."""
    if settings.refuse_known is None and not settings.refit:
        return None
    if deployed.model().threshold is None:
        raise InputError(
            "The model has no threshold for unknown parts.",
            "Give its run one: recil update RUN --unknown",
        )
    if settings.refit and not deployed.run and Path(name).suffix != ".onnx":
        raise InputError(f"The record of {name} cannot be read.", "Restore its folder first.")
    own = deployed.run.results.recipe.refuse_known if deployed.run else _DEFAULT_REFUSED_PERCENT
    return own if settings.refuse_known is None else settings.refuse_known


def _split_of(run: Run) -> tuple[Catalog | None, list[str]]:
    try:
        return read_split(run), []
    except InputError as error:
        return None, [f"the photos are not checked against the training photos: {error.cause}"]


def _seen_by(
    run: Run, split: Catalog, scored: Sequence[Scored]
) -> tuple[dict[str, str], list[str]]:
    """Find the photos that repeat the run's own. Near copies need those in the pixel store."""
    used, recipe = split.train + split.val, run.results.recipe
    copies = exact_copies({one.answer.file: one.answer.digest for one in scored}, used)
    others = [one for one in scored if one.answer.file not in copies]
    with suppress(InputError):
        store = open_store(framing_of(recipe))
        rows = rows_of(
            store.find(
                open_source(recipe.data, recipe.zip_encoding), [photo.file for photo in used]
            )
        )
        thumbnails = {one.answer.file: (one.answer.truth, one.thumbnail) for one in others}
        copies |= near_copies(thumbnails, used, rows, store)
    return seen_in_training(copies, split.one_session)
