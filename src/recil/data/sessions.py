"""Finds sessions: the occasions on which a class was photographed.

Photos of one session share their light, background and specimen. Only another session shows what a
model will score on new photos.
"""

import math
import posixpath
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import PurePosixPath

from recil.data.class_order import natural_sort_key
from recil.data.photo import Photo

HOW_TO_GET_A_REAL_FIGURE = (
    "For a real figure, photograph the parts on another day, and give that folder to "
    "`recil evaluate` or --test."
)
_LONGEST_PAUSE_S = 30 * 60
# 2026-01-05, 20260105_101233, 2026-01-05T10-12-33 or 2026-01-05 at 10.12.33
_TIME = re.compile(
    r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)"
    r"(?:\D{0,4}(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)|(?!\d))"
)
_WORDS = "session|shoot|visit|day|week|shift|batch|lot|series"
_NUMBERED = re.compile(rf"(?<![a-z])(?:{_WORDS})(?:[-_ ]?\d+|[-_ ][a-z](?![a-z]))", re.IGNORECASE)
_WEEKDAYS = ("mon", "tues", "wednes", "thurs", "fri", "satur", "sun")
_WEEKDAY = re.compile(rf"({'|'.join(_WEEKDAYS)})day", re.IGNORECASE)
_DAY_FIRST = re.compile(r"(?<!\d)(\d\d?)[-_.](\d\d?)[-_.](20\d\d)(?!\d)")

Session = list[Photo]


def one_session_cause(classes: int, of_classes: int) -> str:
    """Return the reason why an accuracy may be too high, as a clause."""
    which = "" if classes == of_classes else f" of {classes} of the {of_classes} classes"
    return f"the validation and training photos{which} look like one session"


def names_a_session(folder: str) -> bool:
    """Return whether a folder is named like `2026-01-05`, `monday` or `session-2`."""
    is_named = any(pattern.search(folder) for pattern in (_NUMBERED, _WEEKDAY, _DAY_FIRST))
    return is_named or not math.isnan(_time_in(folder))


def time_of(photo: Photo) -> float:
    """Return a photo's capture time, or else the time in its name, or else NaN."""
    return _time_in(_names_besides_the_class(photo)[1]) if photo.taken_s is None else photo.taken_s


def in_order_of_capture(photos: Sequence[Photo]) -> list[Photo]:
    """Sort photos by their times, or else by their names.

    In `cam2_0815`, the number that counts the photos goes before the one that only takes turns.
    """
    numbers = {one: [*map(int, re.findall(r"\d+", PurePosixPath(one.file).stem))] for one in photos}
    columns = [{*column} for column in zip(*numbers.values(), strict=False)]
    counter = next((at for at, one in enumerate(columns) if 2 * len(one) > len(photos)), None)

    def place(photo: Photo) -> tuple[object, ...]:
        time_s, path = time_of(photo), PurePosixPath(photo.file)
        kind = natural_sort_key(f"{path.parent}/{re.sub('[0-9]', '', path.stem)}")
        count = () if counter is None else (kind, numbers[photo][counter])
        return 0 if math.isnan(time_s) else time_s, count, natural_sort_key(photo.file)

    return sorted(photos, key=place)


def from_the_sessions_of(known: Sequence[Photo], photos: Sequence[Photo]) -> list[Photo]:
    """Return those of `photos` whose times or names put them into a session of `known` ones."""
    own = {replace(one, split=None): one for one in photos}  # no known photo is without a split
    shared = (same for same in find_sessions([*known, *own]) if any(one.split for one in same))
    return [own[one] for same in shared for one in same if not one.split]


def taken_together_with(known: Sequence[Photo], photos: Sequence[Photo]) -> list[Photo]:
    """Return those of `photos` that are within a pause of a `known` one, whatever their folders."""
    times_s = [-math.inf, *sorted(one for one in map(time_of, known) if not math.isnan(one))]
    return [
        photo
        for photo, time_s in zip(photos, map(time_of, photos), strict=True)
        if times_s[bisect(times_s, time_s + _LONGEST_PAUSE_S) - 1] >= time_s - _LONGEST_PAUSE_S
    ]


def find_sessions(photos: Sequence[Photo]) -> list[Session]:
    """Group one class's photos into sessions, the latest last. Leave out those that show none.

    A session from a table or a name counts first, then the capture time, and then a time in the
    file's name.
    """
    named, timed = defaultdict(list), []
    in_names = [" ".join(_NUMBERED.findall(_names_besides_the_class(one)[1])) for one in photos]
    # In `shoot_001`, `shoot_002` and so on, the number counts photos, and not sessions.
    counts_photos = 2 * len({*in_names} - {""}) > sum(map(bool, in_names))
    for photo, in_name in zip(photos, in_names, strict=True):
        folders, _ = _names_besides_the_class(photo)
        in_path = "/".join(filter(names_a_session, folders)) + ("" if counts_photos else in_name)
        name = photo.session or in_path
        if name:
            named[name.lower()].append(photo)
        elif not math.isnan(time_s := time_of(photo)):
            timed.append((time_s, photo))

    by_time: list[Session] = []
    previous_s = -math.inf
    for time_s, photo in sorted(timed, key=lambda one: one[0]):
        if time_s - previous_s > _LONGEST_PAUSE_S:
            by_time.append([])
        by_time[-1].append(photo)
        previous_s = time_s
    return by_time + [named[name] for name in sorted(named, key=_in_order_of_time)]


def _names_besides_the_class(photo: Photo) -> tuple[list[str], str]:
    """Return a photo's folders and its file's stem, without a class name that might mislead."""
    *above, name = photo.file.split("/")  # pathlib would take a tenth of an update's time
    folders = [folder for folder in above if folder != photo.class_name]
    return folders, posixpath.splitext(name)[0].removeprefix(photo.class_name)


def _time_in(name: str) -> float:
    """Return the Unix time that a name states, or NaN."""
    for match in _TIME.finditer(name):
        year, month, day, hour, minute, second = map(int, match.groups("0"))
        with suppress(ValueError):  # a serial number
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return math.nan


def _in_order_of_time(name: str) -> str:
    """Return a sort key for a session's lower-case name, with its dates and numbers in order."""
    name = _DAY_FIRST.sub(r"\3-\2-\1", name)
    name = _WEEKDAY.sub(lambda day: str(_WEEKDAYS.index(day[1])), name)
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)
