"""Parses numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable
from typing import Literal

Mark = Literal["point", "comma"]

_SIGNS: dict[Mark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_NUMBER_AND_UNIT = re.compile(r"(\+?[\d.,'’\s]*\d(?:[eE][+-]?\d+)?)\s*([^\W\d_]{0,5})")


def split_unit(cell: str) -> tuple[str, str]:
    """Split `1,5 kg` into `1,5` and `kg`. Return any other text whole, with an empty unit."""
    match = _NUMBER_AND_UNIT.fullmatch(cell)
    return (match[1], match[2]) if match else (cell, "")


def read_number(text: str, mark: Mark) -> float | None:
    decimal, thousands = _SIGNS[mark]
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{thousands}'’\s]\d{{3}})+"
    match = re.fullmatch(rf"\+?({whole})(?:[{decimal}](\d+))?([eE][+-]?\d{{1,2}})?", text)
    if not match or not (match[1] or match[2]):
        return None
    digits = re.sub(r"\D", "", match[1])
    return float(f"{digits}.{match[2] or 0}{match[3] or ''}")


def possible_marks(texts: Iterable[str]) -> list[Mark]:
    """Return the decimal mark under which the most texts parse as numbers, or both on a tie."""
    listed = list(texts)
    counts = {mark: sum(read_number(one, mark) is not None for one in listed) for mark in _SIGNS}
    return [mark for mark, count in counts.items() if count == max(counts.values())]
