"""The gate, which holds back a model that is clearly worse than the deployed one, or clearly wrong.

Each rule is a function of values, and a model that fails any of them is held back:

    A class that has gained photos:  blank_class, exact_copies, twin_class, unlearned_class
    Photos that both models answer:  is_class_worse, is_worse_overall
    The limit of --max-error:        unmet_limit

In a run with trials, a class that is hard to recognise or has got worse goes to a person, with the
classes that it is taken for. That is then no reason to hold the model back.

`floors.py` has the accuracies that a user may ask for in addition, and `comparison.py` gathers what
the rules look at. docs/measurements.md has the trial behind the thresholds.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np
from PIL import Image
from scipy.special import bdtr as binomial_cdf

from recil.config.commands import UpdateSettings
from recil.data.disturbances import Pixels, without_padding
from recil.data.inputs import Inputs
from recil.data.layout import spelling
from recil.data.photo import Photo
from recil.logs import result_log
from recil.recording.task_files import LearnedTask
from recil.reports.photo_lists import misfiles_in_words
from recil.reports.update_messages import right_answers_in_words
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer
from recil.runs.error_threshold import ErrorThreshold
from recil.runs.folder import Run
from recil.runs.results import Finding, Misfile
from recil.units import counted, percent
from recil.updates.comparison import AnswerPair, ModelComparison, compare_with_deployed
from recil.updates.floors import floor_findings

# A loss counts if a sign test finds it at this level, and it is at least a share of the photos.
_LOSS_P_VALUE = 0.01
_MIN_OVERALL_LOSS = 0.05
_MIN_CLASS_LOSS = 1 / 3
_MIN_CLASS_LOSS_IF_MISFILED = 0.15
_MIN_CLASS_LOSS_WITH_NEW_CLASSES = 0.7

_MIN_EXACT_COPIES = 3
_MIN_CONFUSED_PHOTOS = 6
_MIN_CONFUSED_SHARE = 0.4
_UNLEARNED_SHARE = 0.4  # of the other classes' mean accuracy
_UNLEARNED_P_VALUE = 0.05


def find_reasons_to_hold_back(
    run: Run, learned: LearnedTask, inputs: Inputs, asked: UpdateSettings
) -> list[Finding]:
    """Log how the new model compares with the deployed one, and return what speaks against it."""
    results = run.results
    findings = floor_findings(results.tasks, results.deployed, learned.assessment.result, asked)
    if results.deployed_task is None:
        return findings
    comparison = compare_with_deployed(run, results.deployed_task, learned, inputs)
    _log_comparison(comparison)
    if asked.gate:
        findings += gate_findings(comparison)
    return findings


def gate_findings(comparison: ModelComparison) -> list[Finding]:
    """Apply all rules."""
    findings = [_flaw_of_class(comparison, name) for name in comparison.added_photos]
    findings += _losses(comparison)
    findings.append(unmet_limit(comparison.deployed_threshold, comparison.result.error_threshold))
    return [finding for finding in findings if finding]


# The rules for a class that has gained photos


def _flaw_of_class(comparison: ModelComparison, name: str) -> Finding | None:
    """Return the first rule that the class fails. An established one can only have copies."""
    photos = comparison.photos
    added = comparison.added_photos[name]
    is_mostly_new = 2 * len(added) > len(photos[name])
    if not is_mostly_new:
        return exact_copies(name, added, photos)
    is_new_name = name not in comparison.deployed_classes
    is_on_trial = name in comparison.result.on_trial
    answers = [] if is_on_trial else comparison.validation_answers
    accuracies = {} if is_on_trial else comparison.result.accuracy_by_class
    return (
        blank_class(name, comparison.pixels_of_added(name))
        or exact_copies(name, added, photos)
        or twin_class(name, photos.keys(), answers, is_new_name)
        or unlearned_class(name, accuracies)
    )


def blank_class(name: str, sample: Mapping[Photo, Pixels]) -> Finding | None:
    """Fail if most of a sample of the class's new photos are black, white or of one colour."""
    blank = [photo for photo, pixels in sample.items() if _is_blank(pixels)]
    if 2 * len(blank) <= len(sample):
        return None
    cause = f"Look at {blank[0].file}, and check the camera and its light."
    return Finding(code="blank", text=f"the photos of {name} are blank", cause=cause)


def _is_blank(pixels: Pixels) -> bool:
    photo = Image.fromarray(without_padding(pixels))
    coarse = np.asarray(photo.resize((16, 16), Image.Resampling.BOX))  # which averages noise out
    is_black = coarse.max() < 32
    is_white = coarse.min() > 247
    is_one_colour = np.ptp(coarse, axis=(0, 1)).max() < 8
    return bool(is_black or is_white or is_one_colour)


def exact_copies(
    name: str, added: Sequence[Photo], photos_by_class: Mapping[str, Sequence[Photo]]
) -> Finding | None:
    """Fail if several of the photos that were `added` to the class are in another class too."""
    digests = {photo.digest for photo in added}
    min_copies = min(_MIN_EXACT_COPIES, len(photos_by_class[name]))
    for other, photos in photos_by_class.items():
        copies = [photo for photo in photos if photo.digest in digests]
        if other != name and len(copies) >= min_copies:
            text = f"{name} has exact copies of {counted(len(copies), 'photo')} of {other}"
            cause = f"Keep each photo in one class only, such as {copies[0].file}."
            return Finding(code="duplicate", text=text, cause=cause)
    return None


def twin_class(
    name: str, classes: Iterable[str], answers: Sequence[Answer], is_new_name: bool
) -> Finding | None:
    """Fail if another class seems to be the same part, by its name or by the model's answers."""
    answers_for = defaultdict(list)
    for answer in answers:
        answers_for[answer.truth].append(answer.answer)

    for other in classes:
        if other == name:
            continue
        is_taken_for_other = [answer == other for answer in answers_for[name]]
        is_taken_for_this = [answer == name for answer in answers_for[other]]
        if is_new_name and spelling(name) == spelling(other):
            text = f"the names {name} and {other} differ only in case or spaces"
        elif _are_confused(is_taken_for_other, is_taken_for_this):
            both = is_taken_for_other + is_taken_for_this
            text = f"it cannot tell {name} from {other} ({sum(both):,} of {len(both):,} confused)"
        else:
            continue
        cause = f"If {name} and {other} are one part, put their photos into one folder."
        return Finding(code="duplicate", text=text, cause=cause)
    return None


def _are_confused(one_way: Sequence[bool], other_way: Sequence[bool]) -> bool:
    if not (one_way and other_way):
        return False
    count = sum(one_way) + sum(other_way)
    share = fmean([fmean(one_way), fmean(other_way)])
    return count >= _MIN_CONFUSED_PHOTOS and share >= _MIN_CONFUSED_SHARE


def unlearned_class(name: str, accuracy_by_class: Mapping[str, Accuracy]) -> Finding | None:
    """Fail if the class's accuracy is significantly below a share of the other classes'."""
    accuracy = accuracy_by_class.get(name)
    others = [value.accuracy for other, value in accuracy_by_class.items() if other != name]
    if not (accuracy and others):
        return None
    min_share_right = _UNLEARNED_SHARE * fmean(others) / 100
    if binomial_cdf(accuracy.right_photos, accuracy.photos, min_share_right) > _UNLEARNED_P_VALUE:
        return None
    text = f"it has not learned {right_answers_in_words({name: accuracy})}"
    cause = f"Check that the photos of {name} show one part, and add more."
    return Finding(code="not_learned", text=text, cause=cause)


# The rules for the photos that both models answer


def _losses(comparison: ModelComparison) -> list[Finding]:
    """Return each class that has got worse, once. Only if there is none, judge the whole."""
    old_classes = comparison.deployed_classes
    findings = []
    worse_classes = set()
    on_trial = comparison.result.on_trial.keys()
    for noun, all_pairs in comparison.answer_pairs.items():
        pairs = [pair for pair in all_pairs if on_trial.isdisjoint([pair.truth, pair.after])]
        pairs_by_class = defaultdict(list)
        if not comparison.has_trials:  # with trials, a worse class goes to a person instead
            for pair in pairs:
                pairs_by_class[pair.truth].append(pair)

        for name, class_pairs in pairs_by_class.items():
            if name in worse_classes:
                continue
            if is_class_worse(class_pairs, old_classes, comparison.lookalikes):
                worse_classes.add(name)
                text = f"it is worse on {name} ({_change_in_words(class_pairs, noun)})"
                cause = _cause_of_loss(comparison, class_pairs)
                findings.append(Finding(code="class_worse", text=text, cause=cause))

        if not worse_classes and is_worse_overall(pairs, old_classes):
            text = f"it is worse as a whole ({_change_in_words(pairs, noun)})"
            cause = _cause_of_loss(comparison, pairs)
            findings.append(Finding(code="worse", text=text, cause=cause))
    return findings


def is_class_worse(
    pairs: Sequence[AnswerPair],
    old_classes: Collection[str],
    lookalikes: Callable[[str, str], Sequence[Photo]],
) -> bool:
    """Return whether the class with these answers has got worse.

    Any new class takes some answers from the old ones. So the photos that are now assigned to a
    new class count only towards a much higher threshold. A lower one applies if the class's photos
    seem to have been filed under the class that now takes its answers.

    Args:
        old_classes: Those of the deployed model.
        lookalikes: See `ModelComparison.lookalikes`.
    """
    among_old = _answered_among(old_classes, pairs)
    if is_significant_loss(among_old, _MIN_CLASS_LOSS):
        return True
    if is_significant_loss(pairs, _MIN_CLASS_LOSS_WITH_NEW_CLASSES):
        return True
    if is_significant_loss(among_old, _MIN_CLASS_LOSS_IF_MISFILED):
        name, taken_for = _worst_confusion(among_old)
        return bool(lookalikes(name, taken_for))
    return False


def is_worse_overall(pairs: Sequence[AnswerPair], old_classes: Collection[str]) -> bool:
    """Return whether the accuracy has fallen, not counting photos assigned to a new class."""
    return is_significant_loss(_answered_among(old_classes, pairs), _MIN_OVERALL_LOSS)


def is_significant_loss(pairs: Sequence[AnswerPair], min_share: float) -> bool:
    """Return whether a sign test finds a loss, and it is at least `min_share` of the photos."""
    lost = sum(pair.is_lost for pair in pairs)
    gained = sum(pair.is_gained for pair in pairs)
    if not pairs or lost - gained < min_share * len(pairs):
        return False
    return bool(binomial_cdf(gained, lost + gained, 0.5) <= _LOSS_P_VALUE)


def _answered_among(classes: Collection[str], pairs: Sequence[AnswerPair]) -> list[AnswerPair]:
    return [pair for pair in pairs if pair.after in classes]


def _worst_confusion(pairs: Sequence[AnswerPair]) -> tuple[str, str]:
    """Return the true class and the wrong answer that most of the lost photos share."""
    counts = Counter((pair.truth, pair.after) for pair in pairs if pair.is_lost)
    return max(counts, key=lambda confusion: counts[confusion])


# The rule for a model with a limit on wrong answers


def unmet_limit(before: ErrorThreshold | None, after: ErrorThreshold | None) -> Finding | None:
    """Fail if a limit is new, and would leave all photos to a person."""
    if after is None or after.meets_target:
        return None
    if before and (before.max_error == after.max_error or not before.meets_target):
        return None
    text = "it would answer `unsure` for every photo"
    return Finding(code="less_automated", text=text, cause=after.share)


# What the user is told. Nothing below decides anything.


def _cause_of_loss(comparison: ModelComparison, pairs: Sequence[AnswerPair]) -> str:
    truth, taken_for = _worst_confusion(pairs)
    misfiles = [
        misfile
        for misfile in comparison.new_misfiles
        if {misfile.class_name, misfile.likely_class} == {truth, taken_for}
    ]
    if misfiles:
        return _misfiles_as_cause(misfiles)
    for shown, folder in ((truth, taken_for), (taken_for, truth)):
        if lookalikes := comparison.lookalikes(shown, folder):
            return (
                f"Most new photos of {folder} look like {shown} to the deployed model, such as "
                f"{lookalikes[0].file}. If they show {shown}, move them there."
            )
    if comparison.may_have_forgotten:
        return f"It takes {truth} for {taken_for}. If it has forgotten, add --joint-update now."
    return f"It takes {truth} for {taken_for}. Check what has changed in their photos."


def _misfiles_as_cause(misfiles: Sequence[Misfile]) -> str:
    named = misfiles_in_words(list(misfiles))
    return f"New photos seem misfiled ({len(misfiles):,}): {named}. If so, move them."


def _change_in_words(pairs: Sequence[AnswerPair], noun: str) -> str:
    before = percent(100 * fmean(pair.before == pair.truth for pair in pairs))
    after = percent(100 * fmean(pair.after == pair.truth for pair in pairs))
    return f"{before} to {after} on the same {counted(len(pairs), noun)}"


def _log_comparison(comparison: ModelComparison) -> None:
    for noun, pairs in comparison.answer_pairs.items():
        if pairs:
            change = _change_in_words(pairs, noun)
            result_log.info(f"From the deployed model to the new one: {change}")
    before = comparison.deployed_threshold
    after = comparison.result.error_threshold
    if before and after:
        change = f"{percent(before.automated)} to {percent(after.automated)}"
        result_log.info(f"The share automated: {change}")
