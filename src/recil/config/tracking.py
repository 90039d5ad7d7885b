"""The options of `recil.track`, and the patterns with which `recil track` reads a program."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from recil.config.declared import BOOKKEEPING, SettingsModel
from recil.config.settings import JobSettings
from recil.config.values import AbsolutePath, Device, KeptModels, Pairs, Text, any_case


def _as_json(params: Any) -> Any:
    """Return a mapping with all that JSON cannot hold as text, such as a path or infinity."""
    if not hasattr(params, "items"):
        return params
    text = json.dumps(dict(params), default=str, skipkeys=True)
    return json.loads(text, parse_constant=str)


def _checked_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"Give a regular expression. This one has a fault: {error}.") from None
    return pattern


def _with_a_group(pattern: str) -> str:
    if not re.compile(pattern).groups:
        raise ValueError(r"Put brackets around the number, as in 'accuracy: ([\d.]+)'.")
    return pattern


_Pattern = Annotated[str, Field(min_length=1), AfterValidator(_checked_pattern)]


class TrackSettings(JobSettings):
    """What the user says about a run that their own code trains, and how it is metered."""

    device: Annotated[Device, BOOKKEEPING] = Field(
        default="auto",
        title="Device and meter",
        description="the GPUs to meter: auto (all that are visible), cuda:N, or cpu for none",
    )
    baseline_seconds: Annotated[float, BOOKKEEPING] = Field(
        default=60,
        ge=1,
        description="how long to measure idle power",
    )
    method: Text = Field(
        min_length=1,
        title="The run",
        description="the method's name in reports and in MLflow",
    )
    data: Text | None = Field(
        default=None,
        min_length=1,
        description="the data set's name or folder; only runs on the same one are ranked",
    )
    seed: int | None = Field(
        default=None,
        description="the seed that the program uses; runs that differ only in it are averaged",
    )
    params: Annotated[Pairs, BeforeValidator(_as_json)] = Field(
        default={},
        description="the method's hyperparameters, such as lr=0.1,memory=2000",
    )
    keep_models: Annotated[KeptModels, BOOKKEEPING] = 1
    out: Annotated[AbsolutePath | None, BOOKKEEPING] = Field(
        default=None,
        description="the run folder; a new one under RECIL_HOME/runs unless given",
    )


class PatternSettings(SettingsModel):
    """The options that say which lines of a program's output mark its tasks."""

    log_format: Annotated[Literal["pycil"], any_case] | None = Field(
        default=None,
        title="Tasks in the output",
        description="use the patterns of this framework",
    )
    task_starts: _Pattern | None = Field(
        default=None,
        description="a regular expression for the line before a task's training; its group "
        "(?P<classes>...) or (?P<total>...) counts the new classes or all so far",
    )
    task_ends: _Pattern | None = Field(
        default=None,
        description="one for the line after it; by default it ends as the next one starts",
    )
    accuracy: Annotated[_Pattern, AfterValidator(_with_a_group)] | None = Field(
        default=None,
        description="one whose first group is the accuracy in percent, or (?P<fraction>...)",
    )
