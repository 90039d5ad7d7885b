"""Reads the labels of made-up files, without decoding any photo."""

from pathlib import Path

from recil.config.settings import PhotoSettings
from recil.data.reading import read_data
from recil.data.sources import FolderSource


def read(photos, tables, **options):
    """Return each photo's class and stated split, and the warnings."""
    for name, text in {**dict.fromkeys(photos, ""), **tables}.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_bytes(text if isinstance(text, bytes) else text.encode())
    source = FolderSource(Path("data").absolute())
    layout = read_data(source, source.files(), PhotoSettings(**options))
    found = {one.file: f"{one.class_name} {one.split or ''}".strip() for one in layout.photos}
    return found, " ".join(layout.warnings)
