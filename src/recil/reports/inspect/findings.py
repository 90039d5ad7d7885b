"""What `recil inspect` finds in a data set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from recil.data.audit import small_classes
from recil.data.class_order import order_classes
from recil.data.photo import Photo, by_class
from recil.data.sessions import ONE_SESSION_REMEDY, one_session_cause
from recil.errors import list_some
from recil.reports.inspect.class_map import ClassMap
from recil.reports.inspect.flaws import FLAW_KINDS, Duplicate, Flaw
from recil.reports.inspect.metadata import Metadata
from recil.units import counted

_EXAMPLES_PER_PROBLEM = 3


@dataclass(frozen=True)
class ClassCount:
    """One class's photos, counted by split and by context.

    Attributes:
        name: The class.
        photos: Its photos.
        counts: How many are in training, in validation, and then in each of the data's contexts.
        in_no_context: How many have no context.
        missing: The contexts that other classes have photos in, but this one lacks.
    """

    name: str
    photos: Sequence[Photo]
    counts: Sequence[int]
    in_no_context: int
    missing: Sequence[str]

    @property
    def has_both_splits(self) -> bool:
        """Whether it has both training and validation photos."""
        training, validation = self.counts[:2]
        return training > 0 and validation > 0


@dataclass(frozen=True)
class Inspection:
    """The findings about a data set.

    Attributes:
        title: The data set's name.
        page: The HTML page that shows the findings.
        photos: The photos that can be decoded.
        split_origin: How they were split into training and validation.
        one_session: The classes that would be validated on the session that they are trained on.
        unreadable: Why each other file cannot be decoded.
        warnings: What was noticed while the data was read.
        duplicates: The validation photos that have a near-duplicate in training.
        flaws: The blurred and badly exposed photos, the worst of each kind first.
        class_map: The classes in two dimensions, if there is a backbone and enough classes.
        metadata: The contents of the metadata table, if one was given.
        class_origin: Which folders or table the classes were read from.
    """

    title: str
    page: Path
    photos: Sequence[Photo]
    split_origin: str
    one_session: Sequence[str]
    unreadable: Mapping[str, str]
    warnings: Sequence[str]
    duplicates: Sequence[Duplicate]
    flaws: Sequence[Flaw]
    class_map: ClassMap | None
    metadata: Metadata | None
    class_origin: str = ""

    @cached_property
    def contexts(self) -> list[str]:
        """The contexts of the photos, such as their backgrounds, in alphabetical order."""
        return sorted({photo.context for photo in self.photos if photo.context})

    @cached_property
    def classes(self) -> list[ClassCount]:
        """The counts of each class, sorted by name."""
        photos_by_class = by_class(self.photos)
        names = order_classes(photos_by_class, "sorted", seed=0)
        return [_count_class(name, photos_by_class[name], self.contexts) for name in names]

    @property
    def headline(self) -> str:
        """A sentence that counts the photos and the classes."""
        sizes = [len(entry.photos) for entry in self.classes]
        smallest = min(sizes)
        largest = max(sizes)
        each = f"{smallest:,}" if smallest == largest else f"{smallest:,} to {largest:,}"
        classes = counted(len(sizes), "class", "classes")
        return f"{counted(len(self.photos), 'photo')} of {classes}, {each} each."

    @property
    def upper_bound(self) -> str | None:
        """A warning if a run's accuracy on these photos may be too high, and else None."""
        if not self.one_session:
            return None
        cause = one_session_cause(len(self.one_session), len(self.classes))
        return f"A run's accuracy may be too high, since {cause}. {ONE_SESSION_REMEDY}"

    @property
    def problems(self) -> list[str]:
        """A line for each kind of problem found, beginning with those that would stop a run."""
        lacking_a_split = [entry.name for entry in self.classes if not entry.has_both_splits]
        lacking_a_context = [
            f"{entry.name} ({', '.join(entry.missing)})" for entry in self.classes if entry.missing
        ]
        duplicated = [pair.val.file for pair in self.duplicates]

        cases_by_problem = {
            "Photos that cannot be decoded": list(self.unreadable),
            "Classes without training or without validation photos": lacking_a_split,
            "Classes that lack a context, and may not be recognised in it": lacking_a_context,
            "Validation photos with a near-duplicate in training": duplicated,
        }
        for shortage, names in small_classes(self.photos).items():
            cases_by_problem[f"Classes with {shortage}"] = names
        for kind in FLAW_KINDS:
            files = [flaw.photo.file for flaw in self.flaws_of(kind)]
            cases_by_problem[f"Photos that are {kind}"] = files

        return [
            f"{problem} ({len(cases):,}): {list_some(cases, _EXAMPLES_PER_PROBLEM)}"
            for problem, cases in cases_by_problem.items()
            if cases
        ]

    def flaws_of(self, kind: str) -> list[Flaw]:
        """Return the flaws of one kind: "blurred", "too dark" or "too bright"."""
        return [flaw for flaw in self.flaws if flaw.kind == kind]


def _count_class(name: str, photos: Sequence[Photo], contexts: Sequence[str]) -> ClassCount:
    by_split = Counter(photo.split for photo in photos)
    by_context = Counter(photo.context for photo in photos)
    context_counts = [by_context[context] for context in contexts]
    return ClassCount(
        name=name,
        photos=photos,
        counts=[by_split["train"], by_split["val"], *context_counts],
        in_no_context=by_context[None],
        missing=[context for context in contexts if not by_context[context]],
    )
