"""The base class of all settings, and the marks that say how a setting is treated."""

from enum import Enum, auto
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict


class Trait(Enum):
    """A property of a setting, which stands in its field's annotation."""

    BOOKKEEPING = auto()  # runs that differ only in this count as the same setting
    TASKS = auto()  # runs that differ in this learn different tasks, and cannot be compared
    SHUFFLES = auto()  # runs that differ only in this are repeats
    CHANGEABLE = auto()  # `update` or `resume` may change it, and the run remembers that
    MODEL = auto()  # changing it takes a new model


class PathOr(NamedTuple):
    """Marks a setting that takes a path, or else one of these words."""

    words: tuple[str, ...] = ()


BOOKKEEPING, TASKS, SHUFFLES, CHANGEABLE, MODEL = Trait


class SettingsModel(BaseModel):
    """The base class of all settings. They are immutable, and unknown names are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def names_with(cls, trait: Trait) -> list[str]:
        return [name for name, field in cls.model_fields.items() if trait in field.metadata]

    @classmethod
    def paths(cls) -> dict[str, tuple[str, ...]]:
        """Return the settings that take a path, each with the words that it takes instead."""
        marks = ((name, one) for name, field in cls.model_fields.items() for one in field.metadata)
        return {name: mark.words for name, mark in marks if isinstance(mark, PathOr)}
