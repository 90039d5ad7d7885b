"""Scores the closed form's photos with fits that have left them out."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.classifier.features import Features, read_checkpoint
from recil.classifier.fit import Examples
from recil.classifier.search_features import recipe_of
from recil.data.folds import NEVER_HELD_OUT
from recil.data.photo import Photo
from recil.errors import InputError
from recil.inference.scored_photos import ModelOutputs, ScoredPhotos
from recil.models.discriminant import Floats
from recil.runs.folder import Run
from recil.runs.split_file import read_split
from recil.runs.versions import has_checkpoint


class Copies(NamedTuple):
    """Disturbed copies of some photos: the photos' indices, and a row of each for each kind."""

    originals: NDArray[np.int64]
    rows: Sequence[Floats]


def cross_validated(
    examples: Examples, scored: ScoredPhotos, folds: NDArray[np.int64], copies: Copies | None
) -> ModelOutputs:
    """Return the outputs of the photos that have a fold. With `copies`, they include novelty."""
    rows, of_copies = examples.features[:, 0], list[Floats]()
    logits, (novelty, if_unlearned) = (
        np.zeros((len(rows), examples.classes)),
        np.zeros((2, len(rows))),
    )
    for is_out, fit in examples.fits_without_each(folds):
        logits[is_out] = fit.head.logits(rows[is_out])
        if copies:
            novelty[is_out] = fit.novelty.scores(rows[is_out])
            unlearned = fit.novelty.scores_if_unlearned(rows[is_out], examples.labels[is_out])
            if_unlearned[is_out] = np.nan if unlearned is None else unlearned
            of_copies += [fit.novelty.scores(one[is_out[copies.originals]]) for one in copies.rows]
    has_fold = folds != NEVER_HELD_OUT
    outputs = ModelOutputs(scored.where(has_fold), logits[has_fold].astype(np.float32))
    if not copies:
        return outputs
    return outputs._replace(
        novelty=novelty[has_fold],
        novelty_if_unlearned=None if np.isnan(if_unlearned).any() else if_unlearned[has_fold],
        novelty_if_disturbed=np.concatenate(of_copies) if sum(map(len, of_copies)) else None,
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
        recipe = recipe_of(deployed, run.results.typed_settings)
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
