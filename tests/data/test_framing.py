"""Shape, depth and region: how a photo becomes the square that the model sees."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import recil
from recil.data.decoding import Framing, UnusablePhotoError, decode
from recil.publishing.served import _load_pyfunc
from tests.inference.test_unknown_parts import manuals_script
from tests.support.deep_photos import write_deep
from tests.support.photos import COLOURS
from tests.support.runs import SMALL, series, small_run, weights
from tests.support.station import RUN, answers, update

RED, GREY, BLUE = [255, 0, 0], [128] * 3, [0, 0, 255]


def square(path, *framing, **more):
    with Path(path).open("rb") as file:
        return np.asarray(decode(file, Framing(*framing, **more)).square)


def test_each_fit_by_hand():
    """The photo is twice as wide as high: blue in its outer quarters, and red between."""
    photo = Image.new("RGB", (400, 200), tuple(BLUE))
    photo.paste(tuple(RED), (100, 0, 300, 200))
    photo.save("wide.png")
    places = (0, 20, 20), (20, 3, 20)
    assert square("wide.png", 40, "squeeze")[places].tolist() == [RED, BLUE, RED]
    assert square("wide.png", 40, "crop")[places].tolist() == [RED, RED, RED]
    assert (padded := square("wide.png", 40, "pad"))[places].tolist() == [GREY, BLUE, RED]
    assert (padded[:, 20] == RED).all(1).tolist() == [False] * 10 + [True] * 20 + [False] * 10
    Image.new("RGB", (9000, 2), tuple(RED)).save("line scan.png")
    assert (square("line scan.png", 40, "pad") == RED).all(2).sum() == 40


def test_a_region_is_of_the_upright_photo_and_keeps_a_jpegs_detail():
    upright = np.zeros((1600, 1600), np.uint8)
    upright[:200, 1400:] = 255 * (np.arange(200) // 4 % 2)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save("station.jpg", exif=exif, quality=95)
    row = square("station.jpg", 100, region=(0.875, 0, 1, 0.125))[50, :, 0]
    assert (row > 128).tolist() == [False, False, True, True] * 25


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".zip.tif"])
def test_a_deep_photo_gives_the_pixels_of_its_upper_8_bits(bits, channels, suffix):
    values = np.random.default_rng(0).integers(0, 2**bits, (16, 16, channels), np.uint16)
    write_deep(path := Path(f"deep{suffix}"), values)
    assert (square(path, 16, bit_depth=bits) == values >> (bits - 8)).all()
    with path.open("rb") as file:
        assert decode(file, Framing(16)).used_bits == bits


def test_highlights_beyond_the_depth_are_white_and_a_deeper_photo_is_refused():
    values = np.full((16, 16, 4), (1600, 1600, 1600, 65535), np.uint16)
    values[0, :, :3], values[1, :, 3] = 5000, 0
    write_deep(Path("glare.png"), values)
    assert square("glare.png", 16, bit_depth=12)[:3, 0, 0].tolist() == [255, 255, 100]
    with pytest.raises(UnusablePhotoError, match="more than the 10 bits"):
        square("glare.png", 16, bit_depth=10)


def test_rarer_forms_of_16_bits_are_read_or_refused():
    write_deep(Path("opaque.png"), np.full((16, 16, 4), (1600, 1600, 1600, 4095), np.uint16))
    assert (square("opaque.png", 16, bit_depth=12) == 100).all()
    write_deep(Path("alpha.png"), np.full((16, 16, 2), (25600, 65535), np.uint16))
    assert (square("alpha.png", 16) == 100).all()
    with pytest.raises(UnusablePhotoError, match="save it as plain grey"):
        square("alpha.png", 16, bit_depth=12)
    write_deep(Path("negative.tif"), np.full((16, 16, 1), 25600, np.uint16), {262: 0})
    assert (square("negative.tif", 16) == 155).all()
    write_deep(Path("planar.tif"), np.full((16, 16, 3), 25600, np.uint16), {284: 2})
    with pytest.raises(UnusablePhotoError, match="interleaved RGB"):
        square("planar.tif", 16)


def shoot(folder, names, bits, suffix=".png"):
    """The class `dim` would be as bright as `bright`, if each photo's depth were guessed alone."""
    colours = {"bright": (200, 120, 40), "dim": (50, 30, 10), "blue": COLOURS[2]}
    for name in names:
        for shot in range(10):
            levels = np.random.default_rng(shot).integers(0, 10, (20, 24, 3)) + colours[name]
            (path := Path(folder, name, f"{shot}{suffix}")).parent.mkdir(
                parents=True, exist_ok=True
            )
            if bits == 8:
                Image.fromarray(levels.astype(np.uint8)).save(path)
            else:
                write_deep(path, levels << (bits - 8))
    return folder


@pytest.mark.parametrize(("bits", "suffix"), [(10, ".tif"), (12, ".png"), (14, ".zip.tif")])
def test_a_cameras_depth_is_found_once_for_all_photos_and_kept(bits, suffix):
    options = {"method": "layer-lda", "split": "session"}
    plain = small_run(shoot("plain", ["bright", "dim"], 8), [2], **options)
    run = small_run(shoot("deep", ["bright", "dim"], bits, suffix), [2], out=RUN, **options)
    assert f"fit in {bits} bits" in run.results.data_warnings[0]
    assert (plain.results.settings["bit_depth"], run.results.settings["bit_depth"]) == (16, bits)
    if suffix != ".zip.tif":  # whose other stems give another split
        assert weights(run) == weights(plain)
    shoot("deep", ["blue"], bits, suffix)
    assert series(update().run, "accuracy/top1") == [100, 100]
    for name in ("dim", "blue"):
        assert answers(f"deep/{name}", f"{shoot('plain', [name], 8)}/{name}") == [name] * 20


def test_photos_of_a_shallower_camera_than_the_models_are_named(caplog):
    deep, words = shoot("deep", ["bright", "dim"], 12), "use only 12 of the 16 bits"
    run = small_run(shoot("plain", ["bright", "dim"], 8), [2], method="layer-lda", test=deep)
    assert words in caplog.text
    for use in (recil.predict, recil.evaluate):
        for folder in ("plain", deep):
            caplog.clear()
            use(run.folder, folder)
            assert (words in caplog.text) == (folder == deep)


def test_learn_tells_a_long_bar_from_a_short_one():
    for name, width in (("short", 200), ("long", 400)):
        for shot in range(20):
            noise = np.random.default_rng(shot).integers(0, 40, (100, width, 3), np.uint8)
            noise[10:90, width // 10 : -width // 10] += 180
            Path("bars", name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(noise).save(f"bars/{name}/{shot}.png")
    assert series(recil.learn("bars", **SMALL), "accuracy/top1") == [100]


def test_the_framing_is_in_the_model_and_holds_wherever_it_is_used():
    """Only the upper right corner tells the classes apart, and the rest misleads."""
    for label, name in enumerate("ab"):
        for shot in range(10):
            values = np.full((60, 80, 3), COLOURS[shot % 6]) + shot
            values[:15, 40:] = np.array(COLOURS[label]) + shot
            write_deep(Path("data", name, f"{shot}.png"), values << 4)
    options = {"fit": "pad", "region": "0.5,0,1,0.25", "bit_depth": 12, "method": "layer-lda"}
    run, photo = small_run("data", [2], **options), Path("data/b/3.png")
    seen = np.full((16, 16, 3), 128)
    seen[5:11] = np.array(COLOURS[1]) + 3

    (prediction,) = recil.predict(run.folder / "model.onnx", photo)
    served = _load_pyfunc(str(run.folder / "model.onnx"))
    answer = served.predict(pd.DataFrame({"photo": [photo.read_bytes()]})).iloc[0].tolist()
    assert answer == ["b", prediction.top[0].score, ""]
    assert (recil.explain(run.folder, photo).photos[0].pixels == seen).all()
    assert recil.evaluate(run.folder / "model.onnx", "data").accuracy == 100

    Image.fromarray(square(photo, 80, bit_depth=12)[:, :, 0].astype(np.uint16) << 4).save(
        "grey.png"
    )
    own = manuals_script(run.folder / "model.onnx")["square"]("grey.png")
    assert (own == square("grey.png", 16, "pad", 12, (0.5, 0, 1, 0.25))).all()
    page = recil.inspect("data", backbone="none", region="0.5,0,1,0.25").page.read_text()
    assert "What the model sees" in page
    assert "--region 0.5,0.0,1.0,0.25" in page


@pytest.mark.parametrize(
    "options",
    [
        {"region": "100,0,900,500"},
        {"region": "0.5,0,0.5,1"},
        {"region": "0,0,1"},
        {"bit_depth": 24},
        {"zip_encoding": "rot13"},
    ],
)
def test_an_impossible_value_is_refused(options):
    with pytest.raises(recil.InputError, match=f"'{next(iter(options))}.*\nGive "):
        recil.learn("nowhere", **options)
