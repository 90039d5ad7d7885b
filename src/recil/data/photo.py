"""One photo of a data set, before it is decoded."""

from dataclasses import dataclass
from typing import Literal

Split = Literal["train", "val"]


@dataclass(frozen=True)
class Photo:
    file: str
    class_name: str
    context: str | None
    split: Split | None
