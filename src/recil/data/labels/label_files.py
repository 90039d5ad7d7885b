"""Finds the files of labels in a data set, and reads each in its format."""

import csv
import json
import re
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import ParseError

from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.labels.csv_table import read_csv, read_list, read_records
from recil.data.labels.exports import read_cvat, read_label_studio
from recil.data.labels.matching import PhotoFinder
from recil.data.labels.table import LabelTable
from recil.data.layout import SPLIT_NAMES, as_text, is_photo
from recil.data.source import FolderSource, Source
from recil.errors import InputError, reason_for

_UNREAD_FORMATS = {
    ".xlsx": "a spreadsheet",
    ".xls": "a spreadsheet",
    ".ods": "a spreadsheet",
    ".parquet": "a Parquet file",
    ".labels": "in Edge Impulse's format",
}
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".txt", *_UNREAD_FORMATS)
_FORMATS = "a table of files and classes, Label Studio's JSON or CVAT's annotations.xml"
_LABEL_STEMS = ("labels", "metadata", "annotations", "_classes")
_NAMES_FILE = "synsets.txt"  # as in ImageNet's format, which Datumaro and CVAT export
_SPLIT_STEM = re.compile(f"({'|'.join(SPLIT_NAMES)})([_-]labels)?")
_ANY_IMAGE_SUFFIX = "|".join(re.escape(suffix) for suffix in IMAGE_SUFFIXES)
# A line that has more than a photo's name.
_PHOTO_WITH_LABEL = re.compile(rf"({_ANY_IMAGE_SUFFIX})[ \t,;]+\S".encode(), re.IGNORECASE)


def may_hold_labels(file: str) -> bool:
    return file.lower().endswith(_SUFFIXES)


def read_named_table(
    path: Path, source: Source, finder: PhotoFinder, column: str | None
) -> LabelTable:
    """Read the file that --labels names. `column` is the value of --class-column."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read the labels {path}: {error.strerror}.", "Check --labels."
        ) from None
    table = _read_table(path.name, content, finder, column)
    if not table.rows:
        raise InputError(f"{path} has no photo with a class.", f"Give --labels {_FORMATS}.")
    if (names_file := path.with_name(_NAMES_FILE)).is_file():
        table = _with_class_names(table, names_file.read_bytes())
    if isinstance(source, FolderSource) and source.root in path.parent.parents:
        return table._replace(folder=f"{path.parent.relative_to(source.root).as_posix()}/")
    return table


def find_tables(
    source: Source, files: list[str], finder: PhotoFinder, column: str | None
) -> list[LabelTable]:
    """Return the tables among `files`. Raise `InputError` if one that may be is unreadable."""
    tables = []
    for file in _candidates(files):
        try:
            content = source.read(file)
        except OSError as error:
            raise InputError(f"Cannot read {file}: {reason_for(error)}.", "Check it.") from None
        if _is_failed_export(file, content):
            raise InputError(f"{as_text(file)} has no rows.", "Export it again, or remove it.")
        if file.lower().endswith(".txt") and not _PHOTO_WITH_LABEL.search(content):
            continue
        table = _read_table(as_text(file), content, finder, column)
        if table.rows:
            folder = file[: file.rfind("/") + 1]
            if folder + _NAMES_FILE in files:
                table = _with_class_names(table, source.read(folder + _NAMES_FILE))
            tables.append(table._replace(folder=folder))
    return tables


def _with_class_names(table: LabelTable, content: bytes) -> LabelTable:
    """If all labels are numbers, replace each by that line of a file of names, counted from 0."""
    numbers = {word for row in table.rows for label in row.classes for word in label.split()}
    if not all(map(str.isdecimal, numbers)):
        return table
    try:
        names = [line.strip() for line in content.decode("utf-8-sig").splitlines()]
    except UnicodeError:
        raise InputError(f"{_NAMES_FILE} is not UTF-8 text.", "Save it as UTF-8.") from None
    for number in sorted(map(int, numbers)):
        if number >= len(names) or not names[number]:
            raise InputError(
                f"{table.name} has the label {number}, for which {_NAMES_FILE} has no name.",
                "Give that file one name on each line, starting with that of label 0.",
            )

    rows = []
    for row in table.rows:
        classes = [names[int(word)] for label in row.classes for word in label.split()]
        rows.append(row._replace(classes=tuple(classes)))
    return table._replace(rows=rows, is_guess=False)


def _candidates(files: list[str]) -> list[str]:
    """Return the files that may be tables of labels, the outermost first."""
    photo_stems = {file.rpartition(".")[0] for file in files if is_photo(file)}
    candidates = []
    for file in filter(may_hold_labels, files):
        stems = [file[: dot.start()] for dot in re.finditer(r"\.(?=[^/]*$)", file)]
        is_sidecar = stems[-1] in photo_stems or any(map(is_photo, stems))
        # A contest's sample submission has placeholders for labels.
        is_submission = "submission" in file.rpartition("/")[2].lower()
        if not is_sidecar and not is_submission:
            candidates.append(file)
    return sorted(candidates, key=lambda file: (file.count("/"), file))


def _is_failed_export(file: str, content: bytes) -> bool:
    """Return whether a file that is named as labels is empty, or a header alone."""
    path = PurePosixPath(file.lower())
    is_csv = path.suffix in (".csv", ".tsv")
    is_named_as_labels = path.stem in _LABEL_STEMS or (is_csv and _SPLIT_STEM.fullmatch(path.stem))
    if not is_named_as_labels:
        return False
    lines = content.strip().splitlines()
    is_header_alone = is_csv and len(lines) == 1 and not _PHOTO_WITH_LABEL.search(content)
    return not lines or is_header_alone


def _read_table(name: str, content: bytes, finder: PhotoFinder, column: str | None) -> LabelTable:
    """Like `_parse`, but turn whatever a parser raises into an `InputError`."""
    try:
        return _parse(name, content, finder, column)
    except UnicodeError:
        raise InputError(f"{name} is not UTF-8 text.", "Save it as 'CSV UTF-8'.") from None
    except (csv.Error, ParseError, ValueError, RecursionError) as error:
        cause = reason_for(error)
    except (LookupError, TypeError, AttributeError):
        cause = "its entries are not as Label Studio writes them"
    raise InputError(f"Cannot read {name}: {cause}.", "Export or save it again.")


def _parse(name: str, content: bytes, finder: PhotoFinder, column: str | None) -> LabelTable:
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in _UNREAD_FORMATS:
        raise InputError(
            f"{name} is {_UNREAD_FORMATS[suffix]}, which recil does not read.",
            "If it has the labels, save them as 'CSV UTF-8', and give that file to --labels.",
        )
    text = content.decode("utf-8-sig")
    if suffix == ".xml":
        return read_cvat(name, text, column)
    if suffix == ".json":
        return _read_json(name, [json.loads(text)], finder, column)
    if suffix in (".jsonl", ".ndjson"):
        documents = [json.loads(line) for line in text.split("\n") if line.strip()]
        return _read_json(name, documents, finder, column)
    table = read_csv(name, text, finder, column)
    if suffix == ".txt" and not table.rows:
        return read_list(name, text)
    return table


def _read_json(
    name: str, documents: list[object], finder: PhotoFinder, column: str | None
) -> LabelTable:
    records = []
    for document in documents:
        entries = document if isinstance(document, list) else [document]
        records += [entry for entry in entries if isinstance(entry, dict)]

    if any(isinstance(record.get("data"), dict) for record in records):
        table = read_label_studio(name, records, column)
    else:
        table = read_records(name, records, finder, column)
    if not table.rows and finder.are_most_named_in(json.dumps(documents, ensure_ascii=False)):
        raise InputError(
            f"{name} names the photos, but in a form that recil does not read.",
            f"If it has the labels, give them to --labels as {_FORMATS}.",
        )
    return table
