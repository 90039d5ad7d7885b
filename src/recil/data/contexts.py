"""Reads a photo's context (the setting it was taken in) from its folder and file names."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from recil.errors import InputError

# InVar-100's contexts, with the other names that its authors' code has for them.
_KNOWN_WORDS = {
    "white": ("white",),
    "stationary": ("stationary", "industrial"),
    "handheld": ("handheld", "hand[_ -]held", "with[_ -]hand"),
    "cluttered": ("cluttered", "messy"),
}
# Match the word alone or followed by a non-letter: white_39.jpg, but not whitewash.jpg.
_KNOWN_GLOBS = {
    context: [glob for word in words for glob in (word, f"{word}[!a-z]*")]
    for context, words in _KNOWN_WORDS.items()
}


def require_context_name(name: str, where: str) -> None:
    """Refuse an unusable name. `where` starts the remedy, as in "In --context-map"."""
    # The name becomes part of a metric's key, and MLflow allows few characters there.
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise InputError(
            f"A context cannot be called {name!r}.",
            f"{where}, name it with letters, digits, spaces, '-', '_' and '.'.",
        )


class ContextNames:
    """Recognises the folder and file names that stand for a context."""

    def __init__(self, globs: Mapping[str, Sequence[str]]) -> None:
        """Use the user's context map `globs`, or InVar-100's context names if it is empty."""
        for context in globs:
            require_context_name(context, "In --context-map")
        self._globs = globs or _KNOWN_GLOBS

    def find(self, *names: str) -> str | None:
        """Return the context of the first folder or file name that matches one."""
        for name in names:
            for context, globs in self._globs.items():
                if any(fnmatchcase(name.casefold(), glob.casefold()) for glob in globs):
                    return context
        return None
