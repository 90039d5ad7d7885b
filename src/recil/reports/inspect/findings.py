"""Holds the findings of `recil inspect`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from recil.data.audit import small_classes
from recil.data.class_order import order_classes
from recil.data.photo import Photo, by_class
from recil.data.sessions import HOW_TO_GET_A_REAL_FIGURE, one_session_cause
from recil.errors import name_some
from recil.reports.inspect.class_map import ClassMap
from recil.reports.inspect.flaws import FLAW_KINDS, Duplicate, Flaw
from recil.reports.inspect.metadata import Metadata
from recil.units import counted


@dataclass(frozen=True)
class ClassCount:
    """One class's photos, counted by split and by context."""

    name: str
    photos: Sequence[Photo]
    counts: Sequence[int]  # its photos in training, in validation, then in each context
    in_no_context: int
    missing: Sequence[str]  # contexts that other classes have photos in, but this one lacks


@dataclass(frozen=True)
class Inspection:
    """The findings about a data set, and the path of the HTML page that shows them."""

    title: str
    page: Path
    photos: Sequence[Photo]  # only the photos that can be decoded
    split_origin: str  # how the photos were split into training and validation
    one_session: Sequence[str]  # classes that would be validated on their training session
    unreadable: Mapping[str, str]  # why each such file cannot be decoded
    warnings: Sequence[str]
    duplicates: Sequence[Duplicate]
    flaws: Sequence[Flaw]  # the worst of each kind first
    class_map: ClassMap | None
    metadata: Metadata | None
    class_origin: str = ""  # which folders or table the classes were read from

    @cached_property
    def contexts(self) -> list[str]:
        return sorted({photo.context for photo in self.photos if photo.context})

    @cached_property
    def classes(self) -> list[ClassCount]:
        members, classes = by_class(self.photos), []
        for name in order_classes(members, "sorted", seed=0):
            splits = Counter(photo.split for photo in members[name])
            contexts = Counter(photo.context for photo in members[name])
            missing = [context for context in self.contexts if not contexts[context]]
            counts = [splits["train"], splits["val"], *(contexts[one] for one in self.contexts)]
            classes.append(ClassCount(name, members[name], counts, contexts[None], missing))
        return classes

    @property
    def headline(self) -> str:
        """A sentence that counts the photos and the classes."""
        sizes = [len(one.photos) for one in self.classes]
        each = f"{min(sizes):,} to {max(sizes):,}" if len(set(sizes)) > 1 else f"{sizes[0]:,}"
        classes = counted(len(sizes), "class", "classes")
        return f"{counted(len(self.photos), 'photo')} of {classes}, {each} each."

    @property
    def upper_bound(self) -> str | None:
        """A warning if a run's accuracy on these photos may be too high, and else None."""
        if not self.one_session:
            return None
        cause = one_session_cause(len(self.one_session), len(self.classes))
        return f"A run's accuracy may be too high, since {cause}. {HOW_TO_GET_A_REAL_FIGURE}"

    @property
    def problems(self) -> list[str]:
        """A line for each kind of problem found, beginning with those that would stop a run."""
        lacking_split = [one.name for one in self.classes if not all(one.counts[:2])]
        lacking = [f"{one.name} ({', '.join(one.missing)})" for one in self.classes if one.missing]
        found = {
            "Photos that cannot be decoded": list(self.unreadable),
            "Classes without training or without validation photos": lacking_split,
            "Classes that lack a context, and may not be recognised in it": lacking,
            "Validation photos with a near-duplicate in training": [
                one.val.file for one in self.duplicates
            ],
        }
        found |= {
            f"Classes with {what}": small for what, small in small_classes(self.photos).items()
        }
        for kind in FLAW_KINDS:
            found[f"Photos that are {kind}"] = [one.photo.file for one in self.flaws_of(kind)]
        return [
            f"{what} ({len(names):,}): {name_some(names, 3)}"
            for what, names in found.items()
            if names
        ]

    def flaws_of(self, kind: str) -> list[Flaw]:
        """Return the flaws of one kind: "blurred", "too dark" or "too bright"."""
        return [flaw for flaw in self.flaws if flaw.kind == kind]
