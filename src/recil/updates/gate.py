"""The gate, which holds back a model that is plainly worse than the deployed one, or plainly wrong.

docs/measurements.md has the trial behind its limits.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
from PIL import Image
from scipy.special import bdtr

from recil import metric
from recil.config.commands import UpdateSettings
from recil.data.disturbances import without_padding
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.layout import as_text, spelling
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import open_store
from recil.inference.precision import evenly_spaced
from recil.logs import result_log
from recil.recording.task_files import LearnedTask
from recil.reports.photo_lists import misfiles_in_words
from recil.reports.wording import photo_noun
from recil.runs.folder import Run
from recil.runs.results import Finding
from recil.units import counted, percent
from recil.updates.comparison import DeployedModel, Pair
from recil.updates.floors import counts_in_words, floor_findings

# A loss is plain if it is too large for chance, and takes at least this share of the photos.
_CHANCE = 0.01
_SHARE_OF_ALL, _SHARE_OF_A_CLASS, _SHARE_TO_A_NEW_CLASS = 0.05, 1 / 3, 0.7
_SHARE_IF_MISFILED = 0.15  # less will do if the new photos of another class look like this one
_UNLEARNED_SHARE = 0.4  # of the other classes' accuracy
_CONFUSED_SHARE, _FEWEST_CONFUSED, _FEWEST_COPIES = 0.4, 6, 3
_KEPT_AUTOMATION = 2 / 3
_SAMPLED_PHOTOS = 30


def find_reasons_to_hold_back(
    run: Run, learned: LearnedTask, inputs: Inputs, asked: UpdateSettings
) -> list[Finding]:
    """Log how the new model compares with the deployed one, and return what speaks against it."""
    findings = floor_findings(
        run.results.tasks, run.results.deployed, learned.assessment.result, asked
    )
    if task := run.results.deployed_task:
        gate = _Gate(DeployedModel(run, task, inputs), learned, inputs)
        gate.log_change()
        findings += (
            [*gate.flawed_classes(), *gate.losses(), *gate.lost_automation()] if asked.gate else []
        )
    return findings


class _Gate:
    def __init__(self, deployed: DeployedModel, learned: LearnedTask, inputs: Inputs) -> None:
        self._deployed, self._learned, self._inputs = deployed, learned, inputs
        self._promises = deployed.task.error_threshold, learned.assessment.result.error_threshold
        self._pairs = {
            photo_noun(metric.ACCURACY_TOP1, learned.assessment.result): deployed.validation_pairs(
                learned
            ),
            photo_noun(metric.ACCURACY_TEST): deployed.test_pairs(learned),
        }
        in_use = [
            one for one in inputs.catalog.photos if one.class_name not in inputs.catalog.retired
        ]
        self._members = by_class(in_use)
        self._added = {**by_class(photo for photo in in_use if not deployed.has(photo))}

    def log_change(self) -> None:
        for noun, pairs in self._pairs.items():
            if pairs:
                result_log.info(f"From the deployed model to the new one: {_change(pairs, noun)}")
        before, after = self._promises
        if before and after:
            result_log.info(
                f"The share automated: {percent(before.automated)} to {percent(after.automated)}"
            )

    def lost_automation(self) -> Iterator[Finding]:
        """Yield a finding if far more parts would need a person, or all of them."""
        before, after = self._promises
        if not after or (before and not before.is_kept):
            return
        is_same_job = (
            before
            and before.max_error == after.max_error
            and not self._learned.assessment.result.classes
        )
        if not after.is_kept:
            text = "it would answer `unsure` for every photo"
        elif before and is_same_job and after.automated < _KEPT_AUTOMATION * before.automated:
            now, then = percent(after.automated), percent(before.automated)
            text = f"it would automate {now} of the photos, and not {then}"
        else:
            return
        yield Finding(code="less_automated", text=text, cause=self._new_misfiles() or after.share)

    def losses(self) -> Iterator[Finding]:
        """Yield what has got worse. Any new class takes some answers, so that must go further."""
        named = set()
        for noun, pairs in self._pairs.items():
            by_truth = defaultdict(list)
            for pair in pairs:
                by_truth[pair.truth].append(pair)
            for name, own in by_truth.items():
                is_worse = _is_plain(self._among_old(own), _SHARE_OF_A_CLASS)
                if not is_worse and _is_plain(self._among_old(own), _SHARE_IF_MISFILED):
                    is_worse = bool(self._misfiled(name, _worst_confusion(self._among_old(own))[1]))
                if name not in named and (is_worse or _is_plain(own, _SHARE_TO_A_NEW_CLASS)):
                    named.add(name)
                    text = f"it is worse on {name} ({_change(own, noun)})"
                    yield Finding(code="class_worse", text=text, cause=self._cause(own))
            if not named and _is_plain(self._among_old(pairs), _SHARE_OF_ALL):
                text = f"it is worse as a whole ({_change(pairs, noun)})"
                yield Finding(code="worse", text=text, cause=self._cause(pairs))

    def flawed_classes(self) -> Iterator[Finding]:
        for name, added in self._added.items():
            is_new = 2 * len(added) > len(self._members[name])
            finding = self._copies(name, added)
            if is_new:
                finding = (
                    self._blank(name, added) or finding or self._twin(name) or self._unlearned(name)
                )
            if finding:
                yield finding

    def _among_old(self, pairs: Sequence[Pair]) -> list[Pair]:
        return [pair for pair in pairs if pair.after in self._deployed.classes]

    def _cause(self, pairs: Sequence[Pair]) -> str:
        truth, taken_for = _worst_confusion(pairs)
        if cause := self._new_misfiles({truth, taken_for}):
            return cause
        for shown, folder in ((truth, taken_for), (taken_for, truth)):
            if alike := self._misfiled(shown, folder):
                return (
                    f"Most new photos of {folder} look like {shown} to the deployed model, such as "
                    f"{alike[0].file}. If they show {shown}, move them there."
                )
        if (
            not self._inputs.settings.is_order_free
            and self._learned.assessment.result.kind != "joint"
        ):
            return f"It takes {truth} for {taken_for}. If it has forgotten, add --joint-update now."
        return f"It takes {truth} for {taken_for}. Check what has changed in their photos."

    def _new_misfiles(self, between: set[str] | None = None) -> str | None:
        """Return a sentence on the new photos that seem misfiled, perhaps `between` two classes."""
        added = {as_text(photo.file) for own in self._added.values() for photo in own}
        misfiled = [
            one
            for one in self._learned.assessment.result.misfiled or ()
            if one.file in added and between in (None, {one.class_name, one.likely_class})
        ]
        named = f"({len(misfiled):,}): {misfiles_in_words(misfiled)}"
        return f"New photos seem misfiled {named}. If so, move them." if misfiled else None

    def _misfiled(self, shown: str, folder: str) -> list[Photo]:
        """Return new photos of `folder` that the deployed model calls `shown`, if most are so."""
        sample = self._sample(self._added.get(folder, []))
        alike = [photo for photo, row in sample if self._deployed.answer(row) == shown]
        return alike if 2 * len(alike) > len(sample) else []

    def _sample(self, photos: Sequence[Photo]) -> list[tuple[Photo, int]]:
        rows = self._inputs.rows
        here = [(photo, rows[photo.file]) for photo in photos if photo.file in rows]
        return [here[at] for at in evenly_spaced(_SAMPLED_PHOTOS, len(here))] if here else []

    def _blank(self, name: str, added: Sequence[Photo]) -> Finding | None:
        store, sample = open_store(framing_of(self._inputs.settings)), self._sample(added)
        blank = [photo for photo, row in sample if _is_blank(store.read(row))]
        if 2 * len(blank) <= len(sample):
            return None
        cause = f"Look at {blank[0].file}, and check the camera and its light."
        return Finding(code="blank", text=f"the photos of {name} are blank", cause=cause)

    def _copies(self, name: str, added: Sequence[Photo]) -> Finding | None:
        digests = {photo.digest for photo in added}
        for other, members in self._members.items():
            copies = [photo for photo in members if photo.digest in digests]
            if other != name and len(copies) >= min(_FEWEST_COPIES, len(self._members[name])):
                text = f"{name} has exact copies of {counted(len(copies), 'photo')} of {other}"
                cause = f"Keep each photo in one class only, such as {copies[0].file}."
                return Finding(code="duplicate", text=text, cause=cause)
        return None

    def _twin(self, name: str) -> Finding | None:
        answers = defaultdict(list)
        for one in self._learned.assessment.validation_answers:
            answers[one.truth].append(one.answer)
        for other in self._members.keys() - {name}:
            confused = [
                [one == taken for one in answers[truth]]
                for truth, taken in ((name, other), (other, name))
            ]
            count = sum(map(sum, confused))
            if name not in self._deployed.classes and spelling(name) == spelling(other):
                text = f"the names {name} and {other} differ only in case or spaces"
            elif (
                count >= _FEWEST_CONFUSED
                and all(confused)
                and fmean(map(fmean, confused)) >= _CONFUSED_SHARE
            ):
                photos = sum(map(len, confused))
                text = f"it cannot tell {name} from {other} ({count:,} of {photos:,} confused)"
            else:
                continue
            cause = f"If {name} and {other} are one part, put their photos into one folder."
            return Finding(code="duplicate", text=text, cause=cause)
        return None

    def _unlearned(self, name: str) -> Finding | None:
        accuracies = {**self._learned.assessment.result.accuracy_by_class}
        if not ((own := accuracies.pop(name, None)) and accuracies):
            return None
        least = _UNLEARNED_SHARE * fmean(one.accuracy for one in accuracies.values()) / 100
        if bdtr(round(own.accuracy * own.photos / 100), own.photos, least) > 5 * _CHANCE:
            return None
        text = f"it has not learned {counts_in_words({name: own})}"
        cause = f"Check that the photos of {name} show one part, and add more."
        return Finding(code="not_learned", text=text, cause=cause)


def _is_plain(pairs: Sequence[Pair], share: float) -> bool:
    """Return whether a sign test finds a loss, and it is at least `share` of the photos."""
    lost = sum(one.before == one.truth != one.after for one in pairs)
    gained = sum(one.after == one.truth != one.before for one in pairs)
    return lost - gained >= share * len(pairs) > 0 and bdtr(gained, lost + gained, 0.5) <= _CHANCE


def _worst_confusion(pairs: Sequence[Pair]) -> tuple[str, str]:
    lost = Counter((one.truth, one.after) for one in pairs if one.before == one.truth != one.after)
    return lost.most_common(1)[0][0]


def _change(pairs: Sequence[Pair], noun: str) -> str:
    before = percent(100 * fmean(one.before == one.truth for one in pairs))
    after = percent(100 * fmean(one.after == one.truth for one in pairs))
    return f"{before} to {after} on the same {counted(len(pairs), noun)}"


def _is_blank(pixels: np.typing.NDArray[np.uint8]) -> bool:
    """Return whether a photo is black, white or of one colour, apart from padding and noise."""
    photo = Image.fromarray(without_padding(pixels))
    coarse = np.asarray(photo.resize((16, 16), Image.Resampling.BOX))
    return bool(coarse.max() < 32 or coarse.min() > 247 or np.ptp(coarse, axis=(0, 1)).max() < 8)
