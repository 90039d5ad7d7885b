"""Finds the files of labels in a data set, and reads them."""

import csv
import json
import re
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import ParseError

from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.labels.csv_table import read_csv, read_list, read_records
from recil.data.labels.exports import read_cvat, read_label_studio
from recil.data.labels.matching import PhotoFinder
from recil.data.labels.row import LabelTable
from recil.data.layout import TRAINING_NAMES, VALIDATION_NAMES, as_text, is_photo
from recil.data.source import Source
from recil.data.sources import FolderSource
from recil.errors import InputError, reason_for

_UNREAD_FORMATS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet"),
    ".parquet": "a Parquet file",
    ".labels": "in Edge Impulse's format",
}
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".txt", *_UNREAD_FORMATS)
_FORMATS = "a table of files and classes, Label Studio's JSON or CVAT's annotations.xml"
_LABEL_STEMS = ("labels", "metadata", "annotations", "_classes")
_SPLIT_STEM = re.compile(f"({'|'.join((*TRAINING_NAMES, *VALIDATION_NAMES))})([_-]labels)?")
# A text file is taken for a list only if a line of it has more than a photo.
_LISTED = rf"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})[ \t,;]+\S".encode()


def may_hold_labels(file: str) -> bool:
    return file.lower().endswith(_SUFFIXES)


def named_table(path: Path, source: Source, finder: PhotoFinder, column: str | None) -> LabelTable:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read the labels {path}: {error.strerror}.", "Check --labels."
        ) from None
    if not (table := _table(path.name, content, finder, column)).rows:
        raise InputError(f"{path} has no photo with a class.", f"Give --labels {_FORMATS}.")
    if isinstance(source, FolderSource) and source.root in path.parent.parents:
        return table._replace(folder=f"{path.parent.relative_to(source.root).as_posix()}/")
    return table


def tables_in(
    source: Source, files: list[str], finder: PhotoFinder, column: str | None
) -> list[LabelTable]:
    """Return the tables among `files`. Raise `InputError` if one that may be is unreadable."""
    stems = {file.rpartition(".")[0] for file in files if is_photo(file)}
    tables = []
    for file in sorted(filter(may_hold_labels, files), key=lambda file: (file.count("/"), file)):
        # A contest's sample submission has placeholders for labels.
        if file.rpartition(".")[0] in stems or "submission" in file.rpartition("/")[2].lower():
            continue
        try:
            content = source.read(file)
        except OSError as error:
            raise InputError(f"Cannot read {file}: {reason_for(error)}.", "Check it.") from None
        if _is_failed_export(file, content):
            raise InputError(f"{as_text(file)} has no rows.", "Export it again, or remove it.")
        if file.lower().endswith(".txt") and not re.search(_LISTED, content):
            continue
        if (table := _table(as_text(file), content, finder, column)).rows:
            tables.append(table._replace(folder=file[: file.rfind("/") + 1]))
    return tables


def _is_failed_export(file: str, content: bytes) -> bool:
    """Return whether a file that is named as labels is empty, or a header alone."""
    path = PurePosixPath(file.lower())
    is_table = path.suffix in (".csv", ".tsv")
    if path.stem not in _LABEL_STEMS and not (is_table and _SPLIT_STEM.fullmatch(path.stem)):
        return False
    lines = content.strip().splitlines()
    return not lines or (is_table and len(lines) == 1 and not re.search(_LISTED, content))


def _table(name: str, content: bytes, finder: PhotoFinder, column: str | None) -> LabelTable:
    if kind := _UNREAD_FORMATS.get(suffix := PurePosixPath(name).suffix.lower()):
        raise InputError(
            f"{name} is {kind}, which recil does not read.",
            "If it has the labels, save them as 'CSV UTF-8', and give that file to --labels.",
        )
    try:
        text = content.decode("utf-8-sig")
        if suffix == ".xml":
            return read_cvat(name, text, column)
        if suffix in (".json", ".jsonl", ".ndjson"):
            documents = [text] if suffix == ".json" else filter(str.strip, text.split("\n"))
            return _from_json(name, [*map(json.loads, documents)], finder, column)
        table = read_csv(name, text, finder, column)
        return table if table.rows or suffix != ".txt" else read_list(name, text)
    except UnicodeError:
        raise InputError(f"{name} is not UTF-8 text.", "Save it as 'CSV UTF-8'.") from None
    except (csv.Error, ParseError, ValueError, RecursionError) as error:
        cause = reason_for(error)
    except (LookupError, TypeError, AttributeError):
        cause = "its entries are not as Label Studio writes them"
    raise InputError(f"Cannot read {name}: {cause}.", "Export or save it again.")


def _from_json(
    name: str, documents: list[object], finder: PhotoFinder, column: str | None
) -> LabelTable:
    entries = [one for each in documents for one in (each if isinstance(each, list) else [each])]
    records = [one for one in entries if isinstance(one, dict)]
    if any(isinstance(one.get("data"), dict) for one in records):
        table = read_label_studio(name, records, column)
    else:
        table = read_records(name, records, finder, column)
    if not table.rows and finder.are_most_named_in(json.dumps(documents, ensure_ascii=False)):
        raise InputError(
            f"{name} names the photos, but in a form that recil does not read.",
            f"If it has the labels, give them to --labels as {_FORMATS}.",
        )
    return table
