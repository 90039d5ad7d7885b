"""The base class of all settings, and the marks that say how a setting is treated.

A mark stands in the field's annotation, as in `seed: Annotated[int, SHUFFLES]`.
"""

from enum import Enum, auto
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict


class Trait(Enum):
    """A mark that says what it means if a setting differs between runs, or changes in one."""

    BOOKKEEPING = auto()  # runs that differ only in this count as the same setting
    TASKS = auto()  # runs that differ in this learn different tasks, and cannot be compared
    SHUFFLES = auto()  # runs that differ only in this are repeats
    CHANGEABLE = auto()  # `update` or `resume` may change it, and the run remembers that
    MODEL = auto()  # changing it takes a new model


BOOKKEEPING = Trait.BOOKKEEPING
TASKS = Trait.TASKS
SHUFFLES = Trait.SHUFFLES
CHANGEABLE = Trait.CHANGEABLE
MODEL = Trait.MODEL


class PathOr(NamedTuple):
    """Marks a setting that takes a path, or else one of these keywords."""

    keywords: tuple[str, ...] = ()


class SettingsModel(BaseModel):
    """The base class of all settings. They are immutable, and unknown names are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def names_with(cls, trait: Trait) -> list[str]:
        """Return the names of the settings that are marked with `trait`."""
        return [name for name, field in cls.model_fields.items() if trait in field.metadata]

    @classmethod
    def path_keywords(cls) -> dict[str, tuple[str, ...]]:
        """Return the settings that take a path, each with the keywords that it takes instead."""
        keywords = {}
        for name, field in cls.model_fields.items():
            for mark in field.metadata:
                if isinstance(mark, PathOr):
                    keywords[name] = mark.keywords
        return keywords
