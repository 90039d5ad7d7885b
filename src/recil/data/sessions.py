"""Finds sessions: the occasions on which a class was photographed.

Photos of one session share their light, background and specimen. Only another session shows what a
model will score on new photos.
"""

import math
import posixpath
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import PurePosixPath

from recil.data.class_order import natural_sort_key
from recil.data.photo import Photo

ONE_SESSION_REMEDY = (
    "For a real figure, photograph the parts on another day, and give that folder to "
    "`recil evaluate` or --test."
)
_LONGEST_PAUSE_S = 30 * 60
# 2026-01-05, 20260105_101233, 2026-01-05T10-12-33 or 2026-01-05 at 10.12.33
_TIME = re.compile(
    r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)"
    r"(?:\D{0,4}(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)|(?!\d))"
)
# 5.1.2026
_DAY_FIRST = re.compile(r"(?<!\d)(\d\d?)[-_.](\d\d?)[-_.](20\d\d)(?!\d)")
# day2, Session 10 or shift_b
_WORDS = "session|shoot|visit|day|week|shift|batch|lot|series"
_NUMBERED = re.compile(rf"(?<![a-z])(?:{_WORDS})(?:[-_ ]?\d+|[-_ ][a-z](?![a-z]))", re.IGNORECASE)
_WEEKDAYS = ("mon", "tues", "wednes", "thurs", "fri", "satur", "sun")
_WEEKDAY = re.compile(rf"({'|'.join(_WEEKDAYS)})day", re.IGNORECASE)

Session = list[Photo]


def find_sessions(photos: Sequence[Photo]) -> list[Session]:
    """Group photos into sessions, the latest last. Leave out the photos that show none.

    A session from a table or a name counts first, then the capture time, and then a time in the
    file's name.
    """
    named = defaultdict(list)
    unnamed = []
    for photo, name in zip(photos, _session_names(photos), strict=True):
        if name:
            named[name.lower()].append(photo)
        else:
            unnamed.append(photo)
    named_sessions = [named[name] for name in sorted(named, key=_chronological_key)]
    return _sessions_by_time(unnamed) + named_sessions


def photos_in_same_sessions(known: Sequence[Photo], photos: Sequence[Photo]) -> list[Photo]:
    """Return those of `photos` whose times or names put them into a session of `known` ones."""
    # Every known photo has a split, so taking it from the others tells the two apart.
    originals = {replace(photo, split=None): photo for photo in photos}
    shared = []
    for session in find_sessions([*known, *originals]):
        if any(photo.split for photo in session):
            shared += [originals[photo] for photo in session if not photo.split]
    return shared


def photos_taken_near(known: Sequence[Photo], photos: Sequence[Photo]) -> list[Photo]:
    """Return those of `photos` that were taken shortly before or after a `known` one."""
    known_times_s = [time_s for time_s in map(time_of, known) if not math.isnan(time_s)]
    known_times_s = [-math.inf, *sorted(known_times_s)]
    together = []
    for photo in photos:
        time_s = time_of(photo)
        last_in_reach_s = known_times_s[bisect(known_times_s, time_s + _LONGEST_PAUSE_S) - 1]
        if last_in_reach_s >= time_s - _LONGEST_PAUSE_S:
            together.append(photo)
    return together


def one_session_cause(classes: int, of_classes: int) -> str:
    """Return the reason why an accuracy may be too high, as a clause."""
    which = "" if classes == of_classes else f" of {classes} of the {of_classes} classes"
    return f"the validation and training photos{which} look like one session"


def names_a_session(folder: str) -> bool:
    """Return whether a folder is named like `2026-01-05`, `monday` or `session-2`."""
    if any(pattern.search(folder) for pattern in (_NUMBERED, _WEEKDAY, _DAY_FIRST)):
        return True
    return not math.isnan(_time_in(folder))


def time_of(photo: Photo) -> float:
    """Return a photo's capture time, or else the time in its name, as Unix time. Or else NaN."""
    if photo.taken_s is not None:
        return photo.taken_s
    return _time_in(_stem_without_class(photo))


def in_order_of_capture(photos: Sequence[Photo]) -> list[Photo]:
    """Sort photos by their times, then by the counter in their names, and then by their names."""
    numbers_of = {photo: _numbers_in(PurePosixPath(photo.file).stem) for photo in photos}
    counter_position = _counter_position(numbers_of.values(), len(photos))

    def sort_key(photo: Photo) -> tuple[object, ...]:
        time_s = time_of(photo)
        if math.isnan(time_s):
            time_s = 0
        if counter_position is None:
            return time_s, natural_sort_key(photo.file)
        path = PurePosixPath(photo.file)
        name_pattern = natural_sort_key(f"{path.parent}/{re.sub('[0-9]', '', path.stem)}")
        counter = numbers_of[photo][counter_position]
        return time_s, name_pattern, counter, natural_sort_key(photo.file)

    return sorted(photos, key=sort_key)


def _numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


def _counter_position(numbers_in_names: Iterable[list[int]], photo_count: int) -> int | None:
    """Return which of the numbers in the names counts the photos: the second in `cam2_0815`."""
    for position, numbers in enumerate(zip(*numbers_in_names, strict=False)):
        if len(set(numbers)) > photo_count / 2:
            return position
    return None


def _session_names(photos: Sequence[Photo]) -> list[str]:
    """Return each photo's session as its table or its path names it, or else an empty name."""
    in_stems = [" ".join(_NUMBERED.findall(_stem_without_class(photo))) for photo in photos]
    found = [name for name in in_stems if name]
    # In `shoot_001`, `shoot_002` and so on, the number counts photos, and not sessions.
    if len(set(found)) > len(found) / 2:
        in_stems = [""] * len(photos)

    names = []
    for photo, in_stem in zip(photos, in_stems, strict=True):
        folders = [folder for folder in photo.file.split("/")[:-1] if folder != photo.class_name]
        in_folders = "/".join(filter(names_a_session, folders))
        names.append(photo.session or in_folders + in_stem)
    return names


def _sessions_by_time(photos: Sequence[Photo]) -> list[Session]:
    """Start a new session after each long pause. Leave out the photos that have no time."""
    timed = [(time_of(photo), photo) for photo in photos]
    timed = [(time_s, photo) for time_s, photo in timed if not math.isnan(time_s)]
    sessions: list[Session] = []
    previous_s = -math.inf
    for time_s, photo in sorted(timed, key=lambda pair: pair[0]):
        if time_s - previous_s > _LONGEST_PAUSE_S:
            sessions.append([])
        sessions[-1].append(photo)
        previous_s = time_s
    return sessions


def _stem_without_class(photo: Photo) -> str:
    """Return the file's stem without the class's name, which might look like a session's."""
    name = photo.file.rpartition("/")[2]  # pathlib would take a tenth of an update's time
    stem, _ = posixpath.splitext(name)
    return stem.removeprefix(photo.class_name)


def _time_in(name: str) -> float:
    """Return the Unix time that a name states, or NaN."""
    for match in _TIME.finditer(name):
        year, month, day, hour, minute, second = map(int, match.groups("0"))
        with suppress(ValueError):  # a serial number
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return math.nan


def _chronological_key(name: str) -> str:
    """Return a sort key for a session's lower-case name, with its dates and numbers in order."""
    name = _DAY_FIRST.sub(r"\3-\2-\1", name)
    name = _WEEKDAY.sub(lambda day: str(_WEEKDAYS.index(day[1])), name)
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)
