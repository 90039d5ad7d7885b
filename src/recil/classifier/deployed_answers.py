"""Cross-validates the deployed model under an update's folds, so that the gate can compare them."""

import json
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress

import numpy as np

from recil.classifier.checkpoint import stored_examples
from recil.classifier.features import PartWidths
from recil.classifier.fit import TrainingExamples
from recil.classifier.held_out import HeldOut
from recil.classifier.recipe import recipe_of
from recil.data.folds import NEVER_HELD_OUT
from recil.data.photo import Photo
from recil.errors import InputError
from recil.files import file_sha256
from recil.models.rows import Integers, in_chunks
from recil.runs.cache import RunCache
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.runs.versions import has_checkpoint

FoldByDigest = Mapping[str | None, int]

_FOLDS = "folds"  # an entry in the run's cache, whose key is the digest of their task's checkpoint
# A new class moves a few photos of others into another series, and so into another fold.
_MOST_UNCOMPARED_SHARE = 0.1


def remember_folds(run: Run, number: int, fold_of: FoldByDigest) -> None:
    key = file_sha256(run.checkpoint_file(number))
    RunCache(run.folder).put(_FOLDS, key, json.dumps(fold_of).encode())


def deployed_answers(
    run: Run,
    deployed: TaskRecord,
    photos: Sequence[Photo],
    fold_of: FoldByDigest,
    part_widths: PartWidths,
) -> Mapping[str | None, str | None]:
    """Return what replaces the deployed model's stored answers, by the photo's digest.

    None means that the photo cannot be compared.

    Args:
        photos: The new model's training photos.
        fold_of: Their folds, which are empty if the run is not cross-validated.
        part_widths: As in `read_checkpoint`.
    """
    if not fold_of:
        return {}
    stored = RunCache(run.folder).get(_FOLDS, deployed.sha256.get("checkpoint", ""))
    earlier: FoldByDigest = json.loads(stored or "{}")
    if earlier and _has_only_new_classes(photos, earlier.keys()):
        refolded = [digest for digest in earlier if earlier[digest] != fold_of[digest]]
        if len(refolded) <= _MOST_UNCOMPARED_SHARE * len(earlier):
            return dict.fromkeys(refolded)
    if has_checkpoint(run, deployed):
        with suppress(InputError):  # its split is lost
            return _cross_validate(run, deployed, fold_of, part_widths)
    return {}


def _has_only_new_classes(photos: Sequence[Photo], earlier: Set[str | None]) -> bool:
    """Return whether the classes of the `earlier` photos have neither gained nor lost any."""
    classes = {photo.class_name for photo in photos if photo.digest in earlier}
    return earlier == {photo.digest for photo in photos if photo.class_name in classes}


def _cross_validate(
    run: Run, task: TaskRecord, fold_of: FoldByDigest, part_widths: PartWidths
) -> dict[str | None, str]:
    photos, classes, examples = stored_examples(run, task, part_widths)
    folds = _fill_missing_folds([fold_of.get(photo.digest) for photo in photos], examples[0])
    has_fits = len(set(folds)) > 1
    if not has_fits:
        return {}

    held_out = HeldOut.cross_validated(examples, folds)
    recipe = recipe_of(task, run.results.typed_settings)
    logits = held_out.logits(held_out.weighing(recipe.second_opinion))
    labels = np.concatenate([logits[chunk].argmax(1) for chunk in in_chunks(len(logits))])
    indices = np.flatnonzero(folds != NEVER_HELD_OUT)
    return {
        photos[index].digest: classes[label] for index, label in zip(indices, labels, strict=True)
    }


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
