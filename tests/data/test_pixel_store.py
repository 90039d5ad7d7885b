"""The cache of decoded photos: what it saves, what it survives, and how it stays under its cap."""

import random
from types import SimpleNamespace

import pytest
from PIL import Image

from recil.cli.main import main
from recil.data.decoding import Framing
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import open_store
from recil.data.source import FolderSource
from recil.data.store_files import RECORD
from recil.errors import InputError
from recil.host import home_folder

SIZE_PX = 4
ROW_GB = (SIZE_PX * SIZE_PX * 3 + RECORD.itemsize) / 1e9


class CountingSource(FolderSource):
    """A folder of plain grey photos that notes which it decodes."""

    def __init__(self, root):
        super().__init__(root)
        self.decoded = []

    def decode(self, file, content, framing):
        self.decoded.append(file)
        return super().decode(file, content, framing)

    def paint(self, file, grey):
        Image.new("L", (9, 7), grey).save(self.root / file)


@pytest.fixture
def source(tmp_path):
    source = CountingSource(tmp_path)
    source.paint("a.png", 10)
    source.paint("b.png", 20)
    return source


def add(source, *files, size_px=SIZE_PX):
    return open_store(Framing(size_px)).add(source, files, advance=lambda count: None)


def stored_greys(source, *files, size_px=SIZE_PX):
    """Add the files, and return the grey level that the store has for each."""
    stored, _ = add(source, *files, size_px=size_px)
    pixels = open_store(Framing(size_px)).pixels()
    return [pixels[stored[file].row].mean() for file in files]


def store_file(suffix):
    return home_folder("pixels") / f"{SIZE_PX}px-squeeze{suffix}"


def store_files():
    return [store_file(".squares"), store_file(".records")]


def file_sizes():
    return [path.stat().st_size for path in store_files()]


def row_count():
    return len(open_store(Framing(SIZE_PX)).pixels())


def test_a_photo_is_decoded_once_for_each_size(source):
    assert stored_greys(source, "a.png", "b.png") == [10, 20]
    source.paint("c.png", 30)
    assert stored_greys(source, "c.png", "b.png", "a.png") == [30, 20, 10]
    assert len(source.decoded) == 3
    assert stored_greys(source, "a.png", size_px=8) == [10]
    assert len(source.decoded) == 4


def test_a_changed_photo_is_decoded_again(source):
    add(source, "a.png")
    Image.new("L", (50, 50), 99).save(source.root / "a.png")
    assert stored_greys(source, "a.png") == [99]


def test_half_a_row_from_a_crash_shifts_nothing(source):
    add(source, "a.png")
    for path in store_files():
        with path.open("ab") as file:
            file.write(b"torn")
    assert stored_greys(source, "b.png", "a.png") == [20, 10]
    assert stored_greys(source, "b.png") == [20]
    assert source.decoded == ["a.png", "b.png"]


def test_corrupt_photos_are_named_and_the_others_kept(source):
    (source.root / "bad.png").write_text("no image")
    _, faults = add(source, "a.png", "bad.png", "gone.png", "b.png")
    assert faults == {"bad.png": "not an image", "gone.png": "not found"}

    source.decoded.clear()
    assert stored_greys(source, "a.png", "b.png") == [10, 20]
    assert source.decoded == []


def test_a_disk_too_small_is_refused_before_decoding(source, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=95))
    with pytest.raises(InputError, match="larger disk"):
        add(source, "a.png", "b.png")
    assert source.decoded == []


def test_new_permissions_and_new_names_add_nothing(source):
    add(source, "a.png", "b.png")
    sizes_before = file_sizes()
    (source.root / "a.png").chmod(0o600)
    (source.root / "b.png").rename(source.root / "moved.png")

    assert stored_greys(source, "moved.png", "a.png") == [20, 10]
    assert file_sizes() == sizes_before
    assert len(source.decoded) == 2

    source.read = None  # they are known under their new status, and need not be read again
    assert stored_greys(source, "moved.png", "a.png") == [20, 10]


def zero_the_rest(content, position):
    content[position:] = bytes(len(content) - position)


def cut_off(content, position):
    del content[position:]


def flip_a_bit(content, position):
    content[position] ^= 1 << (position % 8)


@pytest.mark.parametrize("suffix", [".squares", ".records"])
@pytest.mark.parametrize("damage", [zero_the_rest, cut_off, flip_a_bit])
@pytest.mark.parametrize("seed", range(2))
def test_any_damage_is_noticed_and_mended(source, suffix, damage, seed):
    greys = {f"{grey}.png": grey for grey in range(1, 9)}
    for file, grey in greys.items():
        source.paint(file, grey)
    add(source, *greys)

    content = bytearray(store_file(suffix).read_bytes())
    damage(content, position=random.Random(seed).randrange(len(content)))
    store_file(suffix).write_bytes(content)
    assert stored_greys(source, *greys) == list(greys.values())


def test_the_least_recently_used_go_once_no_command_needs_them(source, monkeypatch):
    monkeypatch.setenv("RECIL_CACHE_GB", str(2.5 * ROW_GB))
    source.paint("c.png", 30)
    with using_pixels():
        with using_pixels():
            for file in ("a.png", "b.png", "c.png", "a.png"):
                add(source, file)
        assert row_count() == 3
    assert row_count() == 2

    assert source.decoded == ["a.png", "b.png", "c.png"]
    source.decoded.clear()
    assert stored_greys(source, "c.png", "a.png", "b.png") == [30, 10, 20]
    assert source.decoded == ["b.png"]


def test_a_forgotten_photo_is_erased_at_every_size(source):
    with using_pixels():
        stored, _ = add(source, "a.png", "b.png")
        add(source, "a.png", "b.png", size_px=8)
        open_store(Framing(SIZE_PX)).forget({stored["a.png"].digest})
        assert row_count() == 2

    remaining_greys = [set(path.read_bytes()) for path in home_folder("pixels").glob("*.squares")]
    assert remaining_greys == [{20}, {20}]


def test_a_command_shows_and_empties_the_stores_unless_they_are_in_use(source, capsys):
    add(source, "a.png", "b.png")
    with using_pixels():
        assert main(["cache"]) == 0
        assert main(["cache", "--empty"]) == 2
    printed = capsys.readouterr()
    assert "4px-squeeze" in printed.out
    assert "of at most 20.0 GB" in printed.out
    assert "Another recil" in printed.err

    assert main(["cache", "--empty"]) == 0
    assert not any(path.exists() for path in store_files())
    assert stored_greys(source, "b.png") == [20]
