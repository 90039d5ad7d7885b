"""How long work reports its progress, without knowing of terminals."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol


class Progress(Protocol):
    def describe(self, activity: str) -> None: ...

    def advance(self, units: float) -> None: ...


# From a title and a total number of units.
Tracker = Callable[[str, float], AbstractContextManager[Progress]]


class Unwatched:
    def describe(self, activity: str) -> None: ...

    def advance(self, units: float) -> None: ...


def untracked(title: str, total: float) -> AbstractContextManager[Progress]:
    return nullcontext(Unwatched())
