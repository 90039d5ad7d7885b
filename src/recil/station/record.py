"""The record of one part, as the routes return it, the log stores it and MQTT publishes it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

# A record as JSON. The station builds these as dictionaries, and `Record` documents them.
Row = dict[str, Any]
Source = Literal["http", "watch", "page"]
Reason = Literal["unknown", "unsure", "manual_part", "unreadable", "incomplete"]


class ScoredClass(BaseModel):
    name: str = Field(alias="class")
    score: float


class Record(BaseModel):
    id: int = Field(description="it never repeats, and rises by one while the station runs")
    time: str = Field(description="when it was answered")
    source: Source | None = Field(
        description="how the photo came; null in an earlier release's log"
    )
    file: str = Field(description="the photo's name, if it came with one")
    reference: str | None = Field(description="the caller's own, such as a serial number")
    answer: str | None = Field(description="a class, unknown or unsure; null if it is unreadable")
    doubtful: bool = Field(description="whether a person should look at the part. Sort by this")
    reason: Reason | None = Field(description="why it is doubtful")
    unsure: bool
    unknown: bool = Field(False, description="absent if the model cannot answer unknown")
    novelty: float = 0
    error: str | None = Field(description="why the photo cannot be read")
    top: list[ScoredClass] = Field(description="the likeliest classes, the best first")
    task: int | None = Field(description="the one whose model has answered")
    late: bool = Field(description="whether the part had passed, so that MQTT did not get it")
    decision: str | None = Field(
        description="a person's answer: a class, unknown for none of the parts, or unsure"
    )
    decided: str | None = Field(description="when that was given")


# What a stored record has, unless it says otherwise.
EMPTY_RECORD: Row = {
    "time": "",
    "source": None,
    "file": "",
    "reference": None,
    "doubtful": False,
    "reason": None,
    "unsure": False,
    "error": None,
    "top": [],
    "late": False,
    "decision": None,
    "decided": None,
}

CSV_COLUMNS = (
    "id",
    "time",
    "source",
    "file",
    "reference",
    "answer",
    "best_class",
    "score",
    "doubtful",
    "reason",
    "error",
    "late",
    "task",
    "decision",
    "decided",
)


def csv_cells(row: Row) -> list[object]:
    """Return a record's value for each of `CSV_COLUMNS`."""
    best = row["top"][0] if row["top"] else {}
    values = row | {"best_class": best.get("class"), "score": best.get("score")}
    return [values[column] for column in CSV_COLUMNS]
