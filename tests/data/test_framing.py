"""Shape, depth and region: how a photo becomes the square that the model sees."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from PIL.ExifTags import Base as Tag

import recil
from recil.data.decoding import Framing, UnusablePhotoError, decode
from recil.publishing.served import _load_pyfunc
from tests.support.catalogs import decoded_catalog
from tests.support.deep_photos import write_16_bit
from tests.support.deployment import manuals_script
from tests.support.photos import COLOURS
from tests.support.runs import SMALL, series, small_run, weights
from tests.support.station import RUN, answers, update

RED = (255, 0, 0)
GREY = (128, 128, 128)
BLUE = (0, 0, 255)


def decode_file(path, size_px=16, **framing):
    with Path(path).open("rb") as file:
        return decode(file, Framing(size_px, **framing))


def square_of(path, size_px=16, **framing):
    return np.asarray(decode_file(path, size_px, **framing).square)


def write_uniform(name, levels, tags=()):
    """Write a 16-bit photo of one colour, with a channel for each of `levels`."""
    write_16_bit(Path(name), np.full((16, 16, len(levels)), levels, np.uint16), tags)


@pytest.fixture
def wide_photo():
    """A photo twice as wide as high: blue in its outer quarters, and red between."""
    photo = Image.new("RGB", (400, 200), BLUE)
    photo.paste(RED, (100, 0, 300, 200))
    photo.save("wide.png")
    return "wide.png"


@pytest.mark.parametrize(
    ("fit", "top", "left"), [("squeeze", RED, BLUE), ("crop", RED, RED), ("pad", GREY, BLUE)]
)
def test_each_fit_by_hand(wide_photo, fit, top, left):
    square = decode_file(wide_photo, 40, fit=fit).square
    assert square.getpixel((20, 0)) == top
    assert square.getpixel((3, 20)) == left
    assert square.getpixel((20, 20)) == RED


def test_padding_centres_the_photo(wide_photo):
    middle_column = square_of(wide_photo, 40, fit="pad")[:, 20]
    red_rows = np.flatnonzero((middle_column == RED).all(axis=1))
    assert red_rows.tolist() == list(range(10, 30))


def test_padding_keeps_one_row_of_a_line_scan():
    Image.new("RGB", (9000, 2), RED).save("line scan.png")
    is_red = (square_of("line scan.png", 40, fit="pad") == RED).all(axis=2)
    assert is_red.sum() == 40


def test_a_region_is_of_the_upright_photo_and_keeps_a_jpegs_detail():
    stripes = 255 * (np.arange(200) // 4 % 2)
    upright = np.zeros((1600, 1600), np.uint8)
    upright[:200, 1400:] = stripes
    exif = Image.Exif()
    exif[Tag.Orientation] = 6  # to be shown a quarter turn clockwise
    Image.fromarray(np.rot90(upright)).save("station.jpg", exif=exif, quality=95)

    row = square_of("station.jpg", 100, region=(0.875, 0, 1, 0.125))[50, :, 0]
    assert (row > 128).tolist() == [False, False, True, True] * 25


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".zip.tif"])
def test_a_deep_photo_gives_the_pixels_of_its_upper_8_bits(bits, channels, suffix):
    values = np.random.default_rng(0).integers(0, 2**bits, (16, 16, channels), np.uint16)
    path = Path(f"deep{suffix}")
    write_16_bit(path, values)
    assert (square_of(path, bit_depth=bits) == values >> (bits - 8)).all()
    assert decode_file(path).used_bits == bits


def test_highlights_beyond_the_depth_are_white_and_a_deeper_photo_is_refused():
    values = np.full((16, 16, 4), (1600, 1600, 1600, 65535), np.uint16)
    values[0, :, :3] = 5000  # overexposed
    values[1, :, 3] = 0  # transparent
    write_16_bit(Path("glare.png"), values)

    assert square_of("glare.png", bit_depth=12)[:3, 0, 0].tolist() == [255, 255, 100]
    with pytest.raises(UnusablePhotoError, match="more than the 10 bits"):
        square_of("glare.png", bit_depth=10)


def test_alpha_has_the_depth_of_the_colours():
    write_uniform("opaque.png", (1600, 1600, 1600, 4095))
    assert (square_of("opaque.png", bit_depth=12) == 100).all()


def test_grey_with_alpha_is_read_only_at_full_depth():
    write_uniform("alpha.png", (25600, 65535))
    assert (square_of("alpha.png") == 100).all()
    with pytest.raises(UnusablePhotoError, match="save it as plain grey"):
        square_of("alpha.png", bit_depth=12)


def test_a_tiff_in_which_zero_is_white_is_inverted():
    write_uniform("negative.tif", (25600,), {Tag.PhotometricInterpretation: 0})
    assert (square_of("negative.tif") == 155).all()


def test_a_tiff_with_separate_planes_is_refused():
    write_uniform("planar.tif", (25600, 25600, 25600), {Tag.PlanarConfiguration: 2})
    with pytest.raises(UnusablePhotoError, match="interleaved RGB"):
        square_of("planar.tif")


def write_classes(folder, names, bits=8, suffix=".png"):
    """The class `dim` would be as bright as `bright`, if each photo's depth were guessed alone."""
    colours = {"bright": (200, 120, 40), "dim": (50, 30, 10), "blue": COLOURS[2]}
    for name in names:
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for shot in range(10):
            levels = np.random.default_rng(shot).integers(0, 10, (20, 24, 3)) + colours[name]
            path = Path(folder, name, f"{shot}{suffix}")
            if bits == 8:
                Image.fromarray(levels.astype(np.uint8)).save(path)
            else:
                write_16_bit(path, levels << (bits - 8))


@pytest.mark.parametrize(("bits", "suffix"), [(10, ".tif"), (12, ".png"), (14, ".zip.tif")])
def test_a_cameras_depth_is_found_once_for_all_photos(bits, suffix):
    write_classes("plain", ["bright", "dim"])
    write_classes("deep", ["bright", "dim"], bits, suffix)
    plain = decoded_catalog("plain")
    deep = decoded_catalog("deep")

    assert plain.bit_depth == 16
    assert deep.bit_depth == bits
    assert f"fit in {bits} bits" in deep.warnings[0]
    plain_pixels = {(photo.class_name, photo.digest) for photo in plain.photos}
    assert {(photo.class_name, photo.digest) for photo in deep.photos} == plain_pixels


def test_a_run_keeps_its_cameras_depth_for_updates_and_predictions():
    write_classes("plain", ["bright", "dim"])
    write_classes("deep", ["bright", "dim"], bits=12)
    options = {"method": "layer-lda", "split": "session"}
    plain_run = small_run("plain", [2], **options)
    deep_run = small_run("deep", [2], out=RUN, **options)
    assert "fit in 12 bits" in deep_run.results.data_warnings[0]
    assert plain_run.results.settings["bit_depth"] == 16
    assert deep_run.results.settings["bit_depth"] == 12
    assert weights(deep_run) == weights(plain_run)

    write_classes("plain", ["blue"])
    write_classes("deep", ["blue"], bits=12)
    assert series(update().run, "accuracy/top1") == [100, 100]
    for name in ("dim", "blue"):
        assert answers(f"deep/{name}", f"plain/{name}") == [name] * 20


def test_photos_of_a_shallower_camera_than_the_models_are_named(logged):
    warning = "use only 12 of the 16 bits"
    write_classes("plain", ["bright", "dim"])
    write_classes("deep", ["bright", "dim"], bits=12)
    run = small_run("plain", [2], method="layer-lda", test="deep")
    assert warning in logged()

    for command in (recil.predict, recil.evaluate):
        command(run.folder, "plain")
        assert warning not in logged()
        command(run.folder, "deep")
        assert warning in logged()


def test_learn_tells_a_long_bar_from_a_short_one():
    for name, width in (("short", 200), ("long", 400)):
        Path("bars", name).mkdir(parents=True)
        for shot in range(20):
            pixels = np.random.default_rng(shot).integers(0, 40, (100, width, 3), np.uint8)
            margin = width // 10
            pixels[10:90, margin:-margin] += 180
            Image.fromarray(pixels).save(f"bars/{name}/{shot}.png")
    assert series(recil.learn("bars", **SMALL), "accuracy/top1") == [100]


def test_the_framing_is_in_the_model_and_holds_wherever_it_is_used():
    # Only the upper right corner tells the classes apart, and the rest misleads.
    for label, name in enumerate("ab"):
        for shot in range(10):
            values = np.full((60, 80, 3), COLOURS[shot % 6]) + shot
            values[:15, 40:] = np.array(COLOURS[label]) + shot
            write_16_bit(Path("data", name, f"{shot}.png"), values << 4)
    region = "0.5,0,1,0.25"
    run = small_run("data", [2], fit="pad", region=region, bit_depth=12, method="layer-lda")
    model = run.folder / "model.onnx"
    photo = Path("data/b/3.png")

    # `predict`, the MLflow model and `evaluate`
    (prediction,) = recil.predict(model, photo)
    served = _load_pyfunc(str(model)).predict(pd.DataFrame({"photo": [photo.read_bytes()]}))
    assert served.iloc[0].tolist() == ["b", prediction.top[0].score, ""]
    assert recil.evaluate(model, "data").accuracy == 100

    # `explain`
    padded_corner = np.full((16, 16, 3), GREY)
    padded_corner[5:11] = np.array(COLOURS[1]) + 3
    assert (recil.explain(run.folder, photo).photos[0].pixels == padded_corner).all()

    # The manual's script, which reads 16 bits only in grey
    red_channel = square_of(photo, 80, bit_depth=12)[:, :, 0]
    Image.fromarray(red_channel.astype(np.uint16) << 4).save("grey.png")
    expected = square_of("grey.png", fit="pad", bit_depth=12, region=(0.5, 0, 1, 0.25))
    assert (manuals_script(model)["square"]("grey.png") == expected).all()

    # `inspect`
    page = recil.inspect("data", backbone="none", region=region).page.read_text()
    assert "What the model sees" in page
    assert "--region 0.5,0.0,1.0,0.25" in page


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("region", "100,0,900,500"),
        ("region", "0.5,0,0.5,1"),
        ("region", "0,0,1"),
        ("bit_depth", 24),
        ("zip_encoding", "rot13"),
    ],
)
def test_an_impossible_value_is_refused(option, value):
    with pytest.raises(recil.InputError, match=f"'{option}.*\nGive "):
        recil.learn("nowhere", **{option: value})
