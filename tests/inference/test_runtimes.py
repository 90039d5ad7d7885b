"""Opening a model in either runtime, and calling it for one photo at a time."""

import sys
from pathlib import Path
from unittest.mock import patch

import mlflow.pyfunc
import pandas as pd
import pytest

import recil
from recil.models import onnx_runner
from tests.support.fake_plug import FakePlug
from tests.support.models import write_colour_model
from tests.support.photos import write_photo
from tests.support.runs import small_run

RED = (255, 0, 0)
BLUE = (0, 0, 255)


def test_an_unchanged_model_is_opened_once_and_a_replaced_one_anew():
    photo = Path("red.png")
    write_photo(photo, (220, 40, 40))
    model = write_colour_model("model.onnx", {"red": RED, "blue": BLUE})
    with patch.object(onnx_runner, "open_session", wraps=onnx_runner.open_session) as open_session:
        for _ in range(3):
            assert recil.predict(model, photo)[0].answer == "red"
        write_colour_model(model, {"ruby": RED, "blue": BLUE})
        assert recil.predict(model, photo)[0].answer == "ruby"
        recil.predict(model, photo, threads=2)
    threads_of_each_session = [call.args[1] for call in open_session.call_args_list]
    assert threads_of_each_session == [1, 1, 2]


@pytest.mark.publishes
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_openvino_gives_the_same_answers_and_sends_no_telemetry(photos, precision):
    options = {"method": "ranpac", "method_settings": "random_features=300", "unknown": True}
    run = small_run(photos, [4], deploy_precision=precision, **options)
    in_onnx_runtime = recil.predict(run.folder, photos)
    in_openvino = recil.predict(run.folder, photos, runtime="openvino")

    learned_photos = 40  # they come first
    answers = [prediction.answer for prediction in in_openvino[:learned_photos]]
    assert answers.count("unknown") < 10
    for index, (actual, expected) in enumerate(zip(in_openvino, in_onnx_runtime, strict=True)):
        if index < learned_photos:
            assert actual.top[0].name == expected.top[0].name
        if precision == "fp32":
            assert actual.novelty == pytest.approx(expected.novelty, abs=0.01)
    assert recil.evaluate(run.folder, photos, runtime="openvino").accuracy == 100

    uri = mlflow.get_run(run.results.mlflow["run_id"]).data.tags["recil.model_uri"]
    served = mlflow.pyfunc.load_model(uri, model_config={"runtime": "openvino"})
    reply = served.predict(pd.DataFrame({"photo": [(photos / "a/0.png").read_bytes()]}))
    assert reply["score"][0] == in_openvino[0].top[0].score

    assert "openvino" in sys.modules
    assert "openvino_telemetry" not in sys.modules


def test_a_missing_openvino_is_named_with_its_remedy(photos):
    model = write_colour_model("model.onnx", {"red": RED})
    with (
        patch("recil.inference.deployed.find_spec", return_value=None),
        pytest.raises(recil.InputError, match="pip install openvino"),
    ):
        recil.predict(model, photos, runtime="openvino")


@pytest.mark.slow
def test_predictions_are_also_metered_at_the_stations_rate(photos):
    """The plug shows 20 W above idle, so each of 5 predictions a second costs 4 J."""
    with FakePlug(1, lambda _: 80) as plug:
        results = small_run(
            photos,
            [2],
            method="simplecil",
            meter=plug.url,
            baseline_watts=60,
            inference_seconds=1,
            predictions_per_second=5,
        ).results
    assert results.station.images == 5
    assert results.inference.images > 5
    assert results.station.seconds >= 1
    assert results.summary["summary/station_j"] == pytest.approx(20 * results.station.seconds / 5)
    assert 0 < results.summary["summary/station_cpu_ms"] < 100  # the waits of 200 ms are not in it
