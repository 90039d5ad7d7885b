"""Reads the labels of made-up files, without decoding any photo."""

from pathlib import Path
from typing import NamedTuple

from recil.config.settings import PhotoSettings
from recil.data.reading import read_data
from recil.data.source import FolderSource


class Labels(NamedTuple):
    by_file: dict[str, str]  # each photo's class and any stated split, such as "bolt train"
    warnings: str

    @property
    def classes(self):
        return list(self.by_file.values())


def read_labels(photos, tables, **options):
    """Write empty photos and the tables (name -> text or bytes) into data/, and read that."""
    contents = dict.fromkeys(photos, b"") | tables
    for name, content in contents.items():
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    source = FolderSource(Path("data").absolute())
    layout = read_data(source, source.files(), PhotoSettings(**options))
    by_file = {
        photo.file: f"{photo.class_name} {photo.split or ''}".strip() for photo in layout.photos
    }
    return Labels(by_file, " ".join(layout.warnings))
