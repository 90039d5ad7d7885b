"""What a stored run's accuracies rest on: its photos, and its answer for each of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from recil import metric
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.layout import has_own_split
from recil.errors import InputError
from recil.reports.compare.networks import pool_energy_of_use
from recil.runs.answers import TEST, VALIDATION, Answer, load_answers
from recil.runs.folder import Run
from recil.runs.net_energy import net_kwh
from recil.runs.split_file import digest_of, read_split
from recil.runs.summary import summarise

TRAINING = "training"


class ClassDigests(NamedTuple):
    """Hashes of a class's photos. Pixels can be compared only between runs of one framing."""

    pixels: str
    names: str


class Share(NamedTuple):
    """The points that one photo adds to a run's average accuracy, and the photo's burst."""

    points: float
    burst: int


class Evidence:
    def __init__(self, run: Run, key: str) -> None:
        """Read what `run` has stored about the accuracy `key`: the test's, or the validation's."""
        self.run, self.key = Run(run.folder, run.results.model_copy(deep=True)), key
        self.results = self.run.results
        self.scored = TEST if key == metric.ACCURACY_TEST else VALIDATION
        self.split: Catalog | None = None
        with suppress(InputError):
            self.split = read_split(run)
        for task in self.results.tasks:
            if metric.ENERGY_NET_KWH in task.metrics:
                task.metrics[metric.ENERGY_NET_KWH] = net_kwh(task.metrics)

    @property
    def held_out_sessions(self) -> bool:
        """Whether recil split the photos by session, as far as is known."""
        if self.split is None:
            return True
        is_own = has_own_split(one.file for one in self.split.train + self.split.val)
        by_burst = self.results.synthetic_data or {*self.split.one_session} == {*self.split.classes}
        return not (is_own or by_burst)

    @cached_property
    def last_answers(self) -> list[Answer]:
        return load_answers(self.run.answers_file(len(self.results.tasks) - 1), self.scored)

    @cached_property
    def shares(self) -> dict[str, Share] | None:
        """Each photo's share of the average accuracy, or None if a task stored no answers."""
        tasks, points, bursts = self.results.tasks, defaultdict[str, float](float), {}
        for task in tasks:
            if not (answers := load_answers(self.run.answers_file(task.task), self.scored)):
                return None
            for one in answers:
                points[one.file] += 100 * one.is_right / len(answers) / len(tasks)
                bursts[one.file] = one.burst
        return {file: Share(points[file], bursts[file]) for file in points}

    @cached_property
    def digests(self) -> dict[str, dict[str, ClassDigests]]:
        """The hashes of each class's training, validation and test photos, as far as known."""
        if self.split is None:
            return {}
        digests = {
            kind: _by_class((one.class_name, one.file, one.digest) for one in photos)
            for kind, photos in ((TRAINING, self.split.train), (VALIDATION, self.split.val))
        }
        if self.scored == TEST:
            digests[TEST] = _by_class(
                (one.truth, one.file, one.digest) for one in self.last_answers
            )
        return digests

    @property
    def photos_digest(self) -> str:
        kinds = self.digests.values()
        return digest_of(one.pixels for classes in kinds for one in classes.values())[:6]

    def has_other_photos(self, other: "Evidence", kinds: Iterable[str]) -> bool:
        """Return whether the two runs are known to differ in their photos of these `kinds`."""
        mine, theirs = self.results.typed_settings, other.results.typed_settings
        field = "pixels" if framing_of(mine) == framing_of(theirs) else "names"
        # Another class order can leave other classes of the same data unused.
        has_same_order = len({(one.class_order, one.order_seed) for one in (mine, theirs)}) == 1
        are_complete = self.results.is_complete and other.results.is_complete
        for kind in {*kinds} & self.digests.keys() & other.digests.keys():
            own, others = self.digests[kind], other.digests[kind]
            shared = own.keys() & others.keys()
            if any(getattr(own[name], field) != getattr(others[name], field) for name in shared):
                return True
            if has_same_order and are_complete and own.keys() != others.keys():
                return True
        return False


def evidence_of(runs: Sequence[Run]) -> tuple[list[Evidence], list[str]]:
    """Return each run's evidence, and caveats. It is of the test photos if every task has some."""
    tasks = [task for run in runs for task in run.results.tasks]
    tested = [metric.ACCURACY_TEST in task.metrics for task in tasks]
    key = metric.ACCURACY_TEST if tasks and all(tested) else metric.ACCURACY_TOP1
    evidence, caveats = [Evidence(run, key) for run in runs], []
    pool_energy_of_use([one.results for one in evidence])
    for one in evidence:
        one.results.summary = summarise(one.results)
    if any(tested) and not all(tested):
        caveats.append(
            f"Only {sum(tested)} of the {len(tasks)} tasks have test photos, so the validation "
            "photos are used. Give every run the same --test, with photos of all its classes."
        )
    if any(one.split and one.results.tasks and one.shares is None for one in evidence):
        caveats.append(
            "Some runs stored no answer for each photo. Their intervals do not allow for bursts, "
            "and they are compared without pairing."
        )
    return evidence, caveats


def _by_class(photos: Iterable[tuple[str, str, str | None]]) -> dict[str, ClassDigests]:
    """Hash photos that are given as their class, file and pixels' digest."""
    members = defaultdict(list)
    for name, file, digest in photos:
        members[name].append((str(digest), file.rpartition("/")[2]))
    return {
        name: ClassDigests(*map(digest_of, zip(*same, strict=True)))
        for name, same in members.items()
    }
