"""Decides which classes of an updated model are on trial, so that a person checks their answers.

Photos that were taught together resemble each other, so they do well in cross-validation even if
their label is wrong. A trial therefore counts what the deployed model has made of a class's new
photos before they were learned.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from recil.config.settings import Settings
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import by_class
from recil.data.pixel_store import open_store
from recil.inference.precision import evenly_spaced
from recil.inference.predecessor import Predecessor
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer, answers_by_class
from recil.runs.folder import Run
from recil.runs.manual_classes import MIN_RECOGNISED_SHARE, TRIAL_PHOTOS, ClassOnTrial

Guesses = Sequence[str | None]  # for each photo a class, or None if it was `unknown`

# People label the photos that a model doubts, so it misses many new photos of any class.
_MAX_RECOGNISED_SHARE_IF_CHANGED = 0.25
_MIN_PHOTOS_OF_A_CHANGE = 5
_MIN_LOST_SHARE = 1 / 3
_MIN_CONFUSED_SHARE = 0.25


def has_trials(run: Run, settings: Settings) -> bool:
    """Return whether there is a person who takes the answers that the model must not give."""
    return bool(settings.error_target) or run.is_served


def classes_on_trial(
    run: Run, inputs: Inputs, validation_answers: Sequence[Answer]
) -> dict[str, ClassOnTrial]:
    """Return the trials after a task. Only an update has any."""
    deployed_task = run.results.deployed_task
    is_update = bool(inputs.joint_tasks)
    if not (deployed_task and is_update and has_trials(run, inputs.settings)):
        return {}

    deployed = Predecessor(run, deployed_task, inputs.catalog)
    earlier = {deployed.current_name(name): trial for name, trial in deployed_task.on_trial.items()}
    guesses = _guesses_for_new_photos(deployed, inputs, earlier)
    accuracies = {
        deployed.current_name(name): accuracy
        for name, accuracy in deployed_task.accuracy_by_class.items()
    }
    validated = answers_by_class(validation_answers)
    tested = by_class(inputs.threshold_photos.photos if inputs.threshold_photos else [])
    classes = set(inputs.catalog.active_classes)

    trials = {}
    for name in inputs.catalog.active_classes:
        validation = [
            None if answer.is_unknown else answer.answer for answer in validated.get(name, [])
        ]
        if name in deployed.classes:
            trial = next_trial(name, earlier.get(name), guesses.get(name, []))
            if trial is None and _has_got_worse(accuracies.get(name), validated.get(name, [])):
                trial = ClassOnTrial(reason="weak")
        elif tested[name] and _recognised_share(name, validation) >= MIN_RECOGNISED_SHARE:
            trial = None  # its threshold photos take the place of a trial
        else:
            trial = ClassOnTrial(reason="new")
        if trial is None:
            continue

        taken_for = often_taken_for(validation)
        if name in guesses:
            taken_for |= often_taken_for(guesses[name])
        else:
            taken_for |= {deployed.current_name(other) for other in trial.taken_for}
        others = sorted(taken_for & classes - {name})
        trials[name] = trial.model_copy(update={"taken_for": others})
    return trials


def next_trial(name: str, trial: ClassOnTrial | None, guesses: Guesses) -> ClassOnTrial | None:
    """Return a known class's trial after the `guesses` for its new photos, or None if trusted."""
    if trial is None:
        has_changed = (
            len(guesses) >= _MIN_PHOTOS_OF_A_CHANGE
            and _recognised_share(name, guesses) <= _MAX_RECOGNISED_SHARE_IF_CHANGED
        )
        return ClassOnTrial(reason="changed") if has_changed else None

    photos = trial.photos + len(guesses)
    recognised = trial.recognised + guesses.count(name)
    if photos < TRIAL_PHOTOS:
        return trial.model_copy(update={"photos": photos, "recognised": recognised})
    if recognised < MIN_RECOGNISED_SHARE * photos:
        return ClassOnTrial(reason="weak")
    return None


def often_taken_for(guesses: Guesses) -> set[str]:
    counts = Counter(guess for guess in guesses if guess)
    return {name for name, count in counts.items() if count >= _MIN_CONFUSED_SHARE * len(guesses)}


def _has_got_worse(before: Accuracy | None, answers: Sequence[Answer]) -> bool:
    if before is None or len(answers) < _MIN_PHOTOS_OF_A_CHANGE:
        return False
    return fmean(answer.is_right for answer in answers) <= before.accuracy / 100 - _MIN_LOST_SHARE


def _recognised_share(name: str, guesses: Guesses) -> float:
    return fmean(guess == name for guess in guesses) if guesses else 0


def _guesses_for_new_photos(
    deployed: Predecessor, inputs: Inputs, on_trial: Collection[str]
) -> Mapping[str, Guesses]:
    """Ask the deployed model about a sample of each class's photos that it has never seen."""
    seen_digests = {digest for _, digest in deployed.photos}
    new_photos = by_class(
        photo
        for photo in inputs.catalog.photos
        if photo.digest not in seen_digests and photo.file in inputs.rows
    )
    store = open_store(framing_of(inputs.settings))

    guesses = {}
    for name, photos in new_photos.items():
        is_trusted = name in deployed.classes and name not in on_trial
        if is_trusted and len(photos) < _MIN_PHOTOS_OF_A_CHANGE:
            continue
        sample = [photos[index] for index in evenly_spaced(2 * TRIAL_PHOTOS, len(photos))]
        results = [deployed.guess(store.read(inputs.rows[photo.file])) for photo in sample]
        guesses[name] = [
            None if guess.is_unknown else guess.class_name for guess in results if guess
        ]
    return guesses
