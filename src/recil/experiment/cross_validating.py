"""Scores the closed form's photos with fits that have left them out."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from recil.data.folds import NEVER_HELD_OUT
from recil.data.photo import Photo
from recil.experiment.features import Features, read_checkpoint
from recil.experiment.scored_photos import ModelOutputs, ScoredPhotos
from recil.experiment.searching import recipe_of
from recil.models.cross_validation import Examples, Fit
from recil.models.discriminant import Floats
from recil.runs.folder import Run
from recil.runs.split_file import read_split
from recil.runs.versions import has_checkpoint
from recil.support.errors import InputError


def outputs_of(
    fit: Fit, rows: Floats, scored: ScoredPhotos, labels: NDArray[np.int64] | None
) -> ModelOutputs:
    """Return a fit's outputs. With the photos' `labels`, those include the novelty scores."""
    if labels is None:
        return ModelOutputs(scored, fit.head.logits(rows))
    if_unlearned = fit.novelty.scores_if_unlearned(rows, labels)
    return ModelOutputs(scored, fit.head.logits(rows), fit.novelty.scores(rows), if_unlearned)


def cross_validated(
    examples: Examples, scored: ScoredPhotos, folds: NDArray[np.int64], with_novelty: bool
) -> ModelOutputs:
    places, by_fold, of_copies = [], [], []
    for is_out, fit in examples.fits_without_each(folds):
        labels = examples.labels[is_out] if with_novelty else None
        places.append(np.flatnonzero(is_out))
        by_fold.append(
            outputs_of(fit, examples.features[is_out, 0], scored.where(is_out), labels)[1:4]
        )
        is_copied = is_out[examples.disturbed]
        originals = examples.features[examples.disturbed[is_copied], 0]
        for shifts in examples.shifts if with_novelty else ():
            of_copies.append(fit.novelty.scores(originals + shifts[is_copied]))
    order = np.concatenate(places).argsort()
    logits, novelty, if_unlearned = (
        None if own[0] is None else np.concatenate(own)[order] for own in zip(*by_fold, strict=True)
    )
    assert logits is not None
    if_disturbed = np.concatenate(of_copies) if of_copies else None
    return ModelOutputs(
        scored.where(folds != NEVER_HELD_OUT), logits, novelty, if_unlearned, if_disturbed
    )


def deployed_answers(
    run: Run, today: Sequence[Photo], folds: NDArray[np.int64], features: Features
) -> dict[str | None, str]:
    """Cross-validate the deployed model under today's folds, so that the two are comparable."""
    deployed, answers = run.results.deployed_task, dict[str | None, str]()
    if not (len(folds) and deployed and has_checkpoint(run, deployed)):
        return answers
    with suppress(InputError):  # its split is lost, so its stored answers must do
        then = read_split(run, deployed.task)
        recipe = recipe_of(deployed, run.results.recipe)
        if recipe.pooling != features.recipe.pooling:
            return answers
        widths = features.learned.part_widths
        learned, _ = read_checkpoint(run.checkpoint_file(deployed.task), then, widths)
        names = [name for name in then.classes if name not in then.retired]
        photos = [
            *{
                (one.class_name, one.digest): one for one in then.train if one.class_name in names
            }.values()
        ]
        examples = learned.examples(photos, names, recipe)
        fold_of = {one.digest: fold for one, fold in zip(today, folds, strict=True)}
        own = _filled([fold_of.get(one.digest) for one in photos], examples)
        for is_out, fit in examples.fits_without_each(own):
            best = fit.head.logits(examples.features[is_out, 0]).argmax(1)
            digests = (photos[at].digest for at in np.flatnonzero(is_out))
            answers.update(zip(digests, (names[label] for label in best), strict=True))
    return answers


def _filled(folds: Sequence[int | None], examples: Examples) -> NDArray[np.int64]:
    """Give each deleted photo the fold of the most similar photo that its class still has."""
    has_fold, rows = np.array([fold is not None for fold in folds]), examples.features[:, 0]
    filled = np.array([NEVER_HELD_OUT if fold is None else fold for fold in folds])
    for at in np.flatnonzero(~has_fold):
        if len(others := np.flatnonzero(has_fold & (examples.labels == examples.labels[at]))):
            filled[at] = filled[others[np.square(rows[others] - rows[at]).sum(1).argmin()]]
    return filled
