"""Finds the files of labels in a data set, and reads them."""

import csv
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import ParseError

from recil.data.labels.csv_table import read_csv
from recil.data.labels.exports import read_cvat, read_label_studio
from recil.data.labels.matching import PhotoFinder
from recil.data.labels.row import LabelTable
from recil.data.layout import as_text, is_photo
from recil.data.source import Source
from recil.data.sources import FolderSource
from recil.support.errors import InputError, reason_for

_SUFFIXES = (".csv", ".tsv", ".json", ".xml")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_MOST_OTHER_FILES = 50  # that are opened and turn out to be no table
_FORMATS = "a CSV file of files and classes, Label Studio's JSON or CVAT's annotations.xml"


def named_table(path: Path, source: Source, finder: PhotoFinder) -> LabelTable:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read the labels {path}: {error.strerror}.", "Check --labels."
        ) from None
    if not (table := _table(path.name, content, finder)).rows:
        raise InputError(f"{path} has no photo with a class.", f"Give --labels {_FORMATS}.")
    if isinstance(source, FolderSource) and source.root in path.parent.parents:
        return table._replace(folder=f"{path.parent.relative_to(source.root).as_posix()}/")
    return table


def tables_in(
    source: Source, files: list[str], finder: PhotoFinder
) -> tuple[list[LabelTable], list[InputError]]:
    """Return the tables among `files`, and why each other file that may be one cannot be read."""
    stems = {file.rpartition(".")[0] for file in files if is_photo(file)}
    candidates = [
        file
        for file in sorted(files, key=lambda file: (file.count("/"), file))
        if file.lower().endswith(_SUFFIXES + _SPREADSHEETS)
        and file.rpartition(".")[0] not in stems
        and "submission" not in file.rpartition("/")[2].lower()  # a contest's placeholder labels
    ]
    tables, faults = list[LabelTable](), []
    for opened, file in enumerate(candidates):
        if opened - len(tables) >= _MOST_OTHER_FILES:
            break
        try:
            if (table := _table(as_text(file), source.read(file), finder)).rows:
                tables.append(table._replace(folder=file[: file.rfind("/") + 1]))
        except InputError as error:
            faults.append(error)
        except OSError as error:
            faults.append(InputError(f"Cannot read {file}: {reason_for(error)}.", "Check it."))
    return tables, faults


def _table(name: str, content: bytes, finder: PhotoFinder) -> LabelTable:
    suffix = PurePosixPath(name).suffix.lower()
    try:
        text = content.decode("utf-8-sig")
        if suffix == ".json":
            return read_label_studio(name, text)
        return read_cvat(name, text) if suffix == ".xml" else read_csv(name, text, finder)
    except UnicodeError:
        raise InputError(f"{name} is not UTF-8 text.", "Save it as 'CSV UTF-8'.") from None
    except (csv.Error, ParseError, ValueError, RecursionError) as error:
        cause = reason_for(error)
    except (LookupError, TypeError, AttributeError):
        cause = "its entries are not as Label Studio writes them"
    raise InputError(f"Cannot read {name}: {cause}.", "Export or save it again.")
