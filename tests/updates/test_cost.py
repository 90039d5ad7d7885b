"""An update costs what changed."""

import shutil
import subprocess
import sys
from unittest.mock import patch

import pytest
from mlflow import MlflowClient
from PIL import Image

from recil.inference.extractor import Extractor
from tests.support.fake_plug import FakePlug
from tests.support.runs import counted_forwards, series, small_run
from tests.support.station import COLOUR_OF, DATA, RUN, answers, shoot, start_experiment, update

UPDATE_AND_REPORT = """
import sys
from recil.cli.main import main

opened = []
sys.addaudithook(lambda event, details: event == "open" and opened.append(str(details[0])))
status = main(["update", "run"])
heavy = {"torch", "mlflow", "matplotlib", "scipy.stats"} & sys.modules.keys()
print("status:", status)
print("libraries:", sorted(heavy))
print("photos:", [path for path in opened if path.endswith(".png")])
"""


def start(method="layer-lda", **options):
    return start_experiment("abc", method, unknown=True, **options)


@pytest.mark.publishes
def test_with_nothing_new_it_loads_no_large_library_and_opens_no_photo():
    start()
    process = subprocess.run(
        [sys.executable, "-c", UPDATE_AND_REPORT], capture_output=True, text=True
    )
    report = process.stdout.splitlines()[-3:]
    assert report == ["status: 0", "libraries: []", "photos: []"], process.stderr


@pytest.mark.publishes
def test_with_nothing_new_it_still_publishes_a_run_that_the_store_has_lost():
    link = start().results.mlflow
    client = MlflowClient(link["tracking_uri"])
    client.delete_run(link["run_id"])
    published = client.get_run(update().run.results.mlflow["run_id"])
    assert published.info.lifecycle_stage == "active"
    assert published.data.metrics["data/classes"] == 3


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_only_new_photos_are_decoded_and_run_and_the_backbone_is_not_exported_again(precision):
    start(deploy_precision=precision)
    shoot("d", range(10))
    with (
        counted_forwards() as forwarded,
        patch.object(Extractor, "export", side_effect=AssertionError),
        patch.object(Image, "open", wraps=Image.open) as open_image,
    ):
        assert not update().is_held_back
    assert len(forwarded) == 10
    assert len(set(forwarded)) == 10
    assert open_image.call_count == 10
    assert answers(DATA / "d") == ["d"] * 10


def flip_a_bit_of_each_file(folder):
    for path in folder.iterdir():
        content = bytearray(path.read_bytes())
        content[-1] ^= 1
        path.write_bytes(content)


def test_a_deleted_or_damaged_cache_changes_no_result(copy_of):
    copy_of(start_experiment, "abc", "simplecil", unknown=True)
    shoot("d", range(10))
    expected = series(update().run, "unknown/threshold")[-1]
    for spoil in (flip_a_bit_of_each_file, shutil.rmtree):
        update(undo=True)
        spoil(RUN / "cache")
        with counted_forwards() as forwarded:
            threshold = series(update().run, "unknown/threshold")[-1]
        assert len(set(forwarded)) == 40
        assert threshold == expected


def test_an_edited_validation_photo_is_not_answered_from_the_cache():
    for name in "ab":
        shoot(name, range(8), folder=DATA / "train")
        shoot(name, [8, 9], folder=DATA / "val")
    small_run(DATA, [2], method="layer-lda", out=RUN)
    shoot("a", [8], COLOUR_OF["b"], folder=DATA / "val")
    assert series(update(rename={"b": "c"}).run, "accuracy/top1") == [100, 75]


@pytest.mark.slow
def test_predictions_are_metered_again_only_if_the_model_costs_something_else():
    with FakePlug(1, lambda _: 160) as plug:
        first = start(meter=plug.url, baseline_watts=60, inference_seconds=0.5).results
        shoot("d", range(10))
        with_new_class = update().run.results
        in_int8 = update(deploy_precision="int8").run.results
    assert first.inference.task == 0
    assert with_new_class.inference.task == 0
    assert with_new_class.summary["summary/inference_j"] == first.summary["summary/inference_j"]
    assert in_int8.inference.task == 2
