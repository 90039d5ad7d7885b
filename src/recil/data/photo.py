"""Describes the photos of a data set, and groups them by class."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Split = Literal["train", "val"]


@dataclass(frozen=True)
class Photo:
    """One photo of a data set, without its pixels: its file, class, context and split."""

    file: str
    class_name: str
    context: str | None
    split: Split | None
    digest: str | None = None  # of its pixels, once it has been decoded
    session: str | None = field(default=None, compare=False)  # if a table of labels names it
    original_name: str | None = field(default=None, compare=False)  # if an upload renamed it


def by_class(photos: Iterable[Photo]) -> dict[str, list[Photo]]:
    members = defaultdict(list)
    for photo in photos:
        members[photo.class_name].append(photo)
    return members
