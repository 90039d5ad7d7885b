"""Photos as people keep them."""

import os
import shutil
import struct
import zipfile
from itertools import product
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest
from PIL import ExifTags, Image

import recil
from recil.data.decoding import Framing, decode
from recil.data.source_lookup import open_source
from tests.support.catalogs import decoded_catalog
from tests.support.deep_photos import png_chunk
from tests.support.photos import write_photo, write_photos
from tests.support.runs import small_run, weights

# The system that an archive says it was made on
WINDOWS = 0
UNIX = 3


def save_turned(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be shown a quarter turn clockwise
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif.tobytes(), lossless=True)


def save_in_16_bits(image, path, dtype):
    levels = np.asarray(image.convert("L"), np.uint16) * 257
    Image.fromarray(levels.astype(dtype)).save(path)


# Lossless ways to save a photo, by the end of its name.
LOSSLESS_HEIC = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
COLOUR_FORMATS = {
    ".PNG": lambda image, path: image.save(path),
    ".bmp": lambda image, path: image.save(path),
    ".TIF": lambda image, path: image.save(path, compression="tiff_lzw"),
    ".webp": lambda image, path: image.save(path, lossless=True),
    ".HEIC": lambda image, path: image.save(path, **LOSSLESS_HEIC),
    ".cmyk.tiff": lambda image, path: image.convert("CMYK").save(path),
    ".alpha.png": lambda image, path: image.convert("RGBA").save(path),
    ".really-png.jpg": lambda image, path: image.save(path, "PNG"),
    ".turned.png": save_turned,
    ".turned.tif": save_turned,
    ".turned.webp": save_turned,
}
GREY_FORMATS = {
    ".grey.png": lambda image, path: image.convert("L").save(path),
    ".grey-alpha.png": lambda image, path: image.convert("LA").save(path),
    ".palette.png": lambda image, path: image.convert("L").convert("P").save(path),
    ".16.png": lambda image, path: save_in_16_bits(image, path, "<u2"),
    ".16.tif": lambda image, path: save_in_16_bits(image, path, ">u2"),
}


def square_of(path):
    with Path(path).open("rb") as file:
        return np.asarray(decode(file, Framing(8)).square)


def write_in_every_format(clean, messy):
    """Write the same photos twice: as plain PNGs, and in every format under awkward names."""
    rng = np.random.default_rng(0)
    messy_splits = {"train": "Train", "val": "VALID"}
    for label, split in product((2, 10), messy_splits):
        clean_folder = clean / split / str(label)
        messy_folder = messy / messy_splits[split] / f"{label} Öse"
        clean_folder.mkdir(parents=True)
        messy_folder.mkdir(parents=True)
        for shot, (suffix, save) in enumerate((COLOUR_FORMATS | GREY_FORMATS).items()):
            image = Image.fromarray(rng.integers(0, 256, (20, 26, 3), np.uint8))
            if suffix in GREY_FORMATS:
                image = image.convert("L").convert("RGB")
            image.save(clean_folder / f"{shot:02}.png")
            save(image, messy_folder / f"{shot:02} ä{suffix}")


def test_a_messy_folder_and_its_zip_train_the_weights_of_a_clean_one(tmp_path):
    messy = tmp_path / "Fotos März" / "export"
    write_in_every_format(tmp_path / "clean", messy)
    (messy / "Train/2 Öse").rename(tmp_path / "on another disk")
    (messy / normalize("NFD", "Train/2 Öse")).symlink_to(tmp_path / "on another disk")
    (messy / "__MACOSX/Train").mkdir(parents=True)
    for junk in ("__MACOSX/Train/00.png", "VALID/2 Öse/._00.png", "VALID/2 Öse/Thumbs.db"):
        (messy / junk).write_text("junk")
    with zipfile.ZipFile("messy.zip", "w") as archive:
        for folder, _, files in os.walk("Fotos März", followlinks=True):
            for file in files:
                archive.write(Path(folder, file))
    messy.chmod(0o555)

    clean_weights = weights(small_run("clean", [1, 1], method="simplecil"))
    for data in ("Fotos März", "messy.zip"):
        run = small_run(data, [1, 1], method="simplecil")
        assert weights(run) == clean_weights
        assert [task.classes for task in run.results.tasks] == [["2 Öse"], ["10 Öse"]]
        assert run.results.data_warnings == []


@pytest.mark.parametrize("name", ["turned.jpg", "turned.heic", "cmyk.jpg"])
def test_lossy_photos_come_out_upright_and_in_their_colours(name):
    upright = np.zeros((400, 600, 3), np.uint8)
    upright[:200, :, 0] = 200  # red in the upper half
    upright[:, :300, 2] = 200  # blue in the left half
    image = Image.fromarray(upright)
    if name == "cmyk.jpg":
        image.convert("CMYK").save(name)
    else:
        save_turned(image, name)
    corners = square_of(name)[::7, ::7].astype(int)
    assert abs(corners - upright[::399, ::599]).max() < 6


def test_what_is_transparent_becomes_white():
    photo = Image.new("RGBA", (8, 8), (9, 99, 0, 0))
    photo.putpixel((0, 0), (255, 255, 255, 255))
    photo.save("cut out.png")
    assert square_of("cut out.png").min() == 255


def archive_with(name, system=WINDOWS):
    """Write an archive whose only name has these bytes, and is not marked as UTF-8."""
    placeholder = "X" * len(name)
    member = zipfile.ZipInfo(placeholder)
    member.create_system = system
    path = Path("a.zip")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "")
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), name))
    return str(path)


@pytest.mark.parametrize("system", [UNIX, WINDOWS], ids=["mac", "windows"])
def test_utf_8_in_an_archive_that_does_not_mark_it(system):
    source = open_source(archive_with("Müller/1.png".encode(), system))
    assert source.files() == ["Müller/1.png"]
    assert not source.warnings


def test_a_name_from_unix_is_not_read_as_cp437():
    source = open_source(archive_with(b"M\xfcller/1.png", system=UNIX))
    assert source.files() == [os.fsdecode(b"M\xfcller/1.png")]


# In cp932, the second byte of 表 is a backslash.
@pytest.mark.parametrize(("name", "encoding"), [("Øse/1.png", "cp850"), ("表/1.png", "cp932")])
def test_another_encoding_is_offered_and_can_be_given(name, encoding):
    archive = archive_with(name.encode(encoding))
    (warning,) = open_source(archive).warnings
    assert "--zip-encoding" in warning
    assert f"{encoding} ({name.partition('/')[0]})" in warning
    assert open_source(archive, encoding).files() == [name]
    with pytest.raises(recil.InputError, match="is not in utf-8"):
        open_source(archive, "utf-8")


def test_a_link_to_itself_is_named_and_skipped(tmp_path):
    data = write_photos(tmp_path / "data", {"a": 10, "b": 10})
    for link in (data / "a/loop.png", data / "loop"):
        link.symlink_to(link.name)
    with pytest.raises(
        recil.InputError, match=r"a/loop.png \(Too many levels.*\n.*skip-unreadable"
    ):
        decoded_catalog(data)
    run = small_run(data, [2], method="simplecil", skip_unreadable=True)
    assert "a/loop.png" in str(run.results.data_warnings)
    faults = [result.file for result in recil.predict(run.folder, data) if result.fault]
    assert faults == [str(data / "a/loop.png")]


def test_a_name_that_is_not_utf_8_can_be_stored(tmp_path):
    write_photos(tmp_path / "data", {os.fsdecode(b"M\xfcller"): 5, "b": 5})
    run = small_run("data", [2], method="simplecil")
    assert run.results.tasks[0].classes == ["b", r"M\xfcller"]


def test_every_fault_is_named(tmp_path):
    data = tmp_path / "data"
    write_photos(data / "train", {"a": 4, "b": 4, "c": 4})
    for seed, name in enumerate("abc"):
        write_photo(data / f"val/{name}/0.png", seed=1000 + seed)
    (data / "train/empty").mkdir()
    (data / "train/a/cut.png").write_bytes((data / "train/a/0.png").read_bytes()[:200])
    (data / "train/a/link.png").symlink_to("nowhere")
    Image.open(data / "train/b/1.png").save(data / "val/b/copy.bmp")
    shutil.copy(data / "train/b/2.png", data / "train/c/copy.png")
    Image.new("L", (9, 9), 15).save(data / "train/c/dark.png")

    with pytest.raises(recil.InputError, match=r"cut.png \(.*truncated.*link.png \(not found"):
        decoded_catalog(data)
    run = small_run(data, [1, 2], method="simplecil", skip_unreadable=True)
    warnings = run.results.data_warnings
    empty, unreadable, two_classes, both_sides, dark, few_train, few_val = warnings
    assert "no photo (1): train/empty" in empty
    assert "cannot be decoded (2): train/a/cut.png" in unreadable
    assert "two classes (1): train/b/2.png = train/c/copy.png" in two_classes
    assert "and validation (1): train/b/1.png = val/b/copy.bmp" in both_sides
    assert "nearly black (1): train/c/dark.png" in dark
    assert "too few to learn" in few_train
    assert "too few to judge" in few_val
    first_task, second_task = run.results.tasks
    assert "identical photos" not in str(first_task.flags)
    assert "identical photos" in str(second_task.flags)

    (data / "val/b").rename(data / "val/B")
    with pytest.raises(recil.InputError, match=r"no training photo: B\..*no validation photo: b\."):
        decoded_catalog(data)


@pytest.mark.parametrize("side_px", [16_000, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(side_px, tmp_path):
    data = write_photos(tmp_path / "data", {"a": 5, "b": 5})
    content = (data / "a/0.png").read_bytes()
    # The header's chunk lies between bytes 8 and 33. Its width and height end at byte 24.
    header = png_chunk(b"IHDR", struct.pack(">II", side_px, side_px) + content[24:29])
    (data / "a/0.png").write_bytes(content[:8] + header + content[33:])
    with pytest.raises(recil.InputError, match=r"a/0.png \(over the limit of 250 megapixels"):
        decoded_catalog(data)


def test_an_archive_past_a_limit_is_refused_from_its_directory():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a/1.png", "")
        archive.getinfo("a/1.png").file_size = 3 * 10**9
    with pytest.raises(recil.InputError, match="a file of over 2 GB"):
        open_source("a.zip")
