"""Scores the classifier's training photos, each with a fit that has left its fold out."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from recil.classifier.embedder import Embedder
from recil.classifier.features import read_checkpoint
from recil.classifier.fit import Integers, TrainingExamples
from recil.classifier.recipe import recipe_of
from recil.data.folds import NEVER_HELD_OUT
from recil.data.photo import Photo
from recil.errors import InputError
from recil.inference.scored_photos import ModelOutputs, ScoredPhotos
from recil.models.discriminant import Floats
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.runs.split_file import read_split
from recil.runs.versions import has_checkpoint


class DisturbedCopies(NamedTuple):
    """Copies of some photos in other light, frames or angles."""

    originals: Integers  # the indices of those photos
    features: Sequence[Floats]  # for each disturbance, a row for each copy


def cross_validate(
    examples: TrainingExamples,
    scored: ScoredPhotos,
    folds: Integers,
    copies: DisturbedCopies | None,
) -> ModelOutputs:
    """Return the outputs of the photos that have a fold. With `copies`, they include novelty."""
    features = examples.plain_features
    logits = np.zeros((len(features), examples.classes))
    novelty = np.zeros(len(features))
    if_unlearned = np.zeros(len(features))
    if_disturbed: list[Floats] = []
    for in_fold, fit in examples.fits_without_each(folds):
        rows = features[in_fold]
        logits[in_fold] = fit.head.logits(rows)
        if copies is None:
            continue
        novelty[in_fold] = fit.novelty.scores(rows)
        scores = fit.novelty.scores_if_unlearned(rows, examples.labels[in_fold])
        if_unlearned[in_fold] = np.nan if scores is None else scores
        for copy_rows in copies.features:
            if_disturbed.append(fit.novelty.scores(copy_rows[in_fold[copies.originals]]))

    has_fold = folds != NEVER_HELD_OUT
    outputs = ModelOutputs(scored.where(has_fold), logits[has_fold].astype(np.float32))
    if copies is None:
        return outputs
    has_scored_copies = any(len(fold_scores) for fold_scores in if_disturbed)
    return outputs._replace(
        novelty=novelty[has_fold],
        novelty_if_unlearned=None if np.isnan(if_unlearned).any() else if_unlearned[has_fold],
        novelty_if_disturbed=np.concatenate(if_disturbed) if has_scored_copies else None,
    )


def cross_validate_deployed(
    run: Run, photos: Sequence[Photo], folds: Integers, embedder: Embedder
) -> dict[str | None, str]:
    """Cross-validate the deployed model under the new model's folds, to make the two comparable.

    Args:
        photos: The new model's training photos.
        folds: Their folds, which are empty if the run is not cross-validated.
        embedder: The new model's.

    Returns:
        The deployed model's answer by the photo's digest. If that is empty, the gate uses the
        answers that were stored with the model.
    """
    deployed = run.results.deployed_task
    if len(folds) and deployed and has_checkpoint(run, deployed):
        fold_of = {photo.digest: fold for photo, fold in zip(photos, folds, strict=True)}
        with suppress(InputError):  # its split is lost
            return _cross_validate_stored(run, deployed, fold_of, embedder)
    return {}


def _cross_validate_stored(
    run: Run, task: TaskRecord, fold_of: dict[str | None, int], embedder: Embedder
) -> dict[str | None, str]:
    catalog = read_split(run, task.task)
    recipe = recipe_of(task, run.results.typed_settings)
    if recipe.pooling != embedder.recipe.pooling:
        return {}
    part_widths = embedder.learned.part_widths
    learned, _ = read_checkpoint(run.checkpoint_file(task.task), catalog, part_widths)

    classes = [name for name in catalog.classes if name not in catalog.retired]
    unique = {(photo.class_name, photo.digest): photo for photo in catalog.train}
    photos = [photo for photo in unique.values() if photo.class_name in classes]
    examples = learned.examples(photos, classes, recipe)
    folds = _fill_missing_folds([fold_of.get(photo.digest) for photo in photos], examples)

    answers = {}
    for in_fold, fit in examples.fits_without_each(folds):
        labels = fit.head.logits(examples.features[in_fold, 0]).argmax(1)
        for index, label in zip(np.flatnonzero(in_fold), labels, strict=True):
            answers[photos[index].digest] = classes[label]
    return answers


def _fill_missing_folds(folds: Sequence[int | None], examples: TrainingExamples) -> Integers:
    """Give each deleted photo the fold of the most similar photo that its class still has."""
    features = examples.plain_features
    has_fold = np.array([fold is not None for fold in folds])
    filled = np.array([NEVER_HELD_OUT if fold is None else fold for fold in folds])
    for index in np.flatnonzero(~has_fold):
        classmates = np.flatnonzero(has_fold & (examples.labels == examples.labels[index]))
        if len(classmates):
            distances = np.square(features[classmates] - features[index]).sum(1)
            filled[index] = filled[classmates[distances.argmin()]]
    return filled
