from types import SimpleNamespace

import pytest
from PIL import Image

from recil.data.pixel_store import PixelStore
from recil.data.sources import FolderSource
from recil.support.errors import InputError


class CountingSource(FolderSource):
    decoded = 0

    def load(self, file, size_px):
        self.decoded += 1
        return super().load(file, size_px)

    def paint(self, file, grey):
        Image.new("L", (9, 7), grey).save(self.root / file)


@pytest.fixture
def source(tmp_path):
    source = CountingSource(tmp_path)
    source.paint("a.png", 10)
    source.paint("b.png", 20)
    return source


def greys(source, *files, size_px=4):
    store = PixelStore(source.root, size_px)
    stored, _ = store.add(source, files, lambda count: None)
    return store.pixels()[[stored[file].row for file in files]].mean((1, 2, 3)).tolist()


def test_a_photo_is_decoded_once_for_each_size(source):
    assert greys(source, "a.png", "b.png") == [10, 20]
    source.paint("c.png", 30)
    assert greys(source, "c.png", "b.png", "a.png") == [30, 20, 10]
    assert source.decoded == 3
    assert greys(source, "a.png", size_px=8) == [10]
    assert source.decoded == 4


def test_a_changed_photo_is_decoded_again(source):
    greys(source, "a.png")
    Image.new("L", (50, 50), 99).save(source.root / "a.png")
    assert greys(source, "a.png") == [99]


def test_half_a_row_from_a_crash_shifts_nothing(source):
    greys(source, "a.png")
    for name in ("4px.pixels", "4px.index"):
        with (source.root / name).open("ab") as file:
            file.write(b"torn")
    assert greys(source, "b.png", "a.png") == [20, 10]
    assert greys(source, "b.png") == [20]
    assert source.decoded == 2


def test_corrupt_photos_are_named_and_the_others_kept(source):
    (source.root / "bad.png").write_text("no image")
    files = ["a.png", "bad.png", "gone.png", "b.png"]
    _, faults = PixelStore(source.root, 4).add(source, files, lambda count: None)
    assert faults == {"bad.png": "not an image", "gone.png": "not found"}
    source.decoded = 0
    assert greys(source, "a.png", "b.png") == [10, 20]
    assert source.decoded == 0


def test_a_disk_too_small_is_refused_before_decoding(source, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=95))
    with pytest.raises(InputError, match="larger disk"):
        greys(source, "a.png", "b.png")
    assert source.decoded == 0
