"""Scores a run's deployed model on a folder of labelled photos, and writes the results."""

from collections.abc import Sequence
from pathlib import Path

from recil.data.held_out import exact_copies, seen_in_training
from recil.data.ingestion import left_out_as_unreadable
from recil.data.labelled import read_labelled
from recil.data.layout import as_text
from recil.runs.answers import Answer
from recil.runs.deployed import open_deployed
from recil.runs.folder import Run
from recil.runs.naming import default_folder, unique_name
from recil.runs.split_file import read_split
from recil.support.errors import InputError, name_some
from recil.support.files import absolute
from recil.support.logs import log
from recil.support.outputs import claim_for_output
from recil.workflows.evaluate.page import FILES, write_results
from recil.workflows.evaluate.scorecard import Scorecard
from recil.workflows.evaluate.scoring import score_photos
from recil.workflows.evaluate.settings import EvaluateSettings


def evaluate_model(name: str | Path, photos: str | Path, settings: EvaluateSettings) -> Scorecard:
    model, run = open_deployed(name, threads=1)
    source, labelled, warnings = read_labelled(absolute(photos), model.classes)
    if settings.out:
        claim_for_output(settings.out, FILES)
    scored, faults = score_photos(model, source, labelled)
    warnings += left_out_as_unreadable(faults, settings.skip_unreadable)
    answers = [one.answer for one in scored if one.rank]
    if not answers:
        raise InputError(
            f"No photo of a learned class in {photos} can be decoded.", "Replace them."
        )

    tested = {one.truth for one in answers}
    if untested := [one for one in model.classes if one not in tested]:
        warnings.append(f"classes have no photo here ({len(untested):,}): {name_some(untested)}")
    seen, of_copies = _seen_by(run, answers, model.classes) if run else ({}, [])
    folder = settings.out or default_folder(
        unique_name("evaluate", as_text(source.name)), "reports"
    )
    title = f"{model.title}, on {as_text(source.name)}"
    warnings += of_copies
    scorecard = Scorecard(title, folder, scored, settings.min_score, untested, seen, warnings)
    claim_for_output(folder, FILES)
    write_results(scorecard, source)
    for warning in warnings:
        log.warning(warning)
    return scorecard


def _seen_by(
    run: Run, answers: Sequence[Answer], classes: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    try:
        split = read_split(run)
    except InputError as error:
        return {}, [f"the photos are not checked against the training photos: {error.cause}"]
    learned = set(classes)
    used = [photo for photo in split.train + split.val if photo.class_name in learned]
    copies = exact_copies({one.file: one.digest for one in answers}, used)
    return seen_in_training(copies, split.one_session)
