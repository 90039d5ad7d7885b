"""Stores the photos behind a task's figures: its split, its answers and its class summaries."""

from collections.abc import Mapping
from typing import NamedTuple

from recil.data.inputs import Inputs
from recil.energy.metering import Window
from recil.inference.assessment import Assessment
from recil.runs.answers import TEST, VALIDATION, save_answers
from recil.runs.class_summaries import update_class_summaries
from recil.runs.folder import Run
from recil.runs.split_file import save_split


class LearnedTask(NamedTuple):
    """A task whose files are written. It counts only once the recorder has committed it."""

    window: Window
    assessment: Assessment
    # The deployed model's held-out answers, by digest, for photos that both models have learned.
    # None leaves a photo out of the comparison.
    deployed_answers: Mapping[str | None, str | None] = {}


def save_evidence(run: Run, number: int, inputs: Inputs, assessment: Assessment) -> None:
    save_split(inputs.catalog, run.split_file(number))
    update_class_summaries(run, inputs.catalog, inputs.rows)
    answers = {VALIDATION: assessment.validation_answers, TEST: assessment.test_answers}
    save_answers(run.answers_file(number), answers)
