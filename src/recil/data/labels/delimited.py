"""Splits a CSV file into cells, whichever delimiter it was saved with."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

SAMPLED_LINES = 200
_DELIMITERS = ",;\t|"

Cells = list[str]
Lines = dict[int, Cells]  # by their number in the file, without the empty ones


def split_cells(text: str, rate: Callable[[Lines], tuple[int, ...]]) -> tuple[str, Lines]:
    """Return the delimiter with which the first lines `rate` highest, and all lines split by it.

    `csv.Sniffer` cannot do this: it gives up at a title, and takes a decimal comma for a delimiter.
    """

    def rating(delimiter: str) -> tuple[int, ...]:
        with suppress(csv.Error):
            first_lines = islice(_split_lines(text, delimiter), SAMPLED_LINES)
            return rate(dict(first_lines))
        return ()  # lower than any rating

    delimiter = max(_DELIMITERS, key=rating)
    return delimiter, dict(_split_lines(text, delimiter))


def _split_lines(text: str, delimiter: str) -> Iterator[tuple[int, Cells]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        if any(cells):
            yield reader.line_num, cells
