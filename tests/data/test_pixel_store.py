import random
from types import SimpleNamespace

import pytest
from PIL import Image

from recil.cli.main import main
from recil.data.decoding import Framing
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import open_store
from recil.data.sources import FolderSource
from recil.data.store_files import RECORD
from recil.errors import InputError
from recil.host import home_folder


class CountingSource(FolderSource):
    decoded = 0

    def decode(self, file, content, framing):
        self.decoded += 1
        return super().decode(file, content, framing)

    def paint(self, file, grey):
        Image.new("L", (9, 7), grey).save(self.root / file)


@pytest.fixture
def source(tmp_path):
    source = CountingSource(tmp_path)
    source.paint("a.png", 10)
    source.paint("b.png", 20)
    return source


def greys(source, *files, size_px=4):
    store = open_store(Framing(size_px))
    stored, _ = store.add(source, files, lambda count: None)
    return store.pixels()[[stored[file].row for file in files]].mean((1, 2, 3)).tolist()


def store_files():
    return [home_folder("pixels") / f"4px-squeeze.{kind}" for kind in ("squares", "records")]


def sizes():
    return [path.stat().st_size for path in store_files()]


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
    for path in store_files():
        with path.open("ab") as file:
            file.write(b"torn")
    assert greys(source, "b.png", "a.png") == [20, 10]
    assert greys(source, "b.png") == [20]
    assert source.decoded == 2


def test_corrupt_photos_are_named_and_the_others_kept(source):
    (source.root / "bad.png").write_text("no image")
    files = ["a.png", "bad.png", "gone.png", "b.png"]
    _, faults = open_store(Framing(4)).add(source, files, lambda count: None)
    assert faults == {"bad.png": "not an image", "gone.png": "not found"}
    source.decoded = 0
    assert greys(source, "a.png", "b.png") == [10, 20]
    assert source.decoded == 0


@pytest.mark.rehearses
def test_a_disk_too_small_is_refused_before_decoding(source, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=95))
    with pytest.raises(InputError, match="larger disk"):
        greys(source, "a.png", "b.png")
    assert source.decoded == 0


def test_new_permissions_and_new_names_add_nothing(source):
    greys(source, "a.png", "b.png")
    before = sizes()
    (source.root / "a.png").chmod(0o600)
    (source.root / "b.png").rename(source.root / "moved.png")
    assert greys(source, "moved.png", "a.png") == [20, 10]
    assert (sizes(), source.decoded) == (before, 2)
    source.read = None  # they are known under their new status, and need not be read again
    assert greys(source, "moved.png", "a.png") == [20, 10]


@pytest.mark.parametrize("seed", range(12))
def test_any_damage_is_noticed_and_mended(source, seed):
    dice, names = random.Random(seed), [f"{grey}.png" for grey in range(1, 9)]
    for grey, name in enumerate(names, 1):
        source.paint(name, grey)
    greys(source, *names)
    path = store_files()[seed % 2]
    content, cut = bytearray(path.read_bytes()), dice.randrange(path.stat().st_size)
    zeroed, flipped = content[:cut].ljust(len(content), b"\0"), content.copy()
    flipped[cut] ^= 1 << dice.randrange(8)
    path.write_bytes([zeroed, content[:cut], flipped][seed // 2 % 3])
    assert greys(source, *names) == list(range(1, 9))


ROW_GB = (4 * 4 * 3 + RECORD.itemsize) / 1e9


def test_the_least_recently_used_go_once_no_command_needs_them(source, monkeypatch):
    monkeypatch.setenv("RECIL_CACHE_GB", str(2.5 * ROW_GB))
    source.paint("c.png", 30)
    with using_pixels():
        with using_pixels():
            for name in ("a.png", "b.png", "c.png", "a.png"):
                greys(source, name)
        assert len(open_store(Framing(4)).pixels()) == 3
    assert len(open_store(Framing(4)).pixels()) == 2
    assert (greys(source, "c.png", "a.png"), source.decoded) == ([30, 10], 3)
    assert (greys(source, "b.png"), source.decoded) == ([20], 4)


def test_a_command_shows_and_empties_the_stores_unless_they_are_in_use(source, capsys):
    greys(source, "a.png", "b.png")
    with using_pixels():
        assert (main(["cache"]), main(["cache", "--empty"])) == (0, 2)
    shown = capsys.readouterr()
    assert "4px-squeeze" in shown.out
    assert "of at most 20.0 GB" in shown.out
    assert "Another recil" in shown.err
    assert main(["cache", "--empty"]) == 0
    assert not any(path.exists() for path in store_files())
    assert greys(source, "b.png") == [20]
