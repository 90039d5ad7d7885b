"""A model that is called for one photo at a time, with waits between them."""

import sys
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


def test_an_unchanged_model_is_opened_once_and_a_replaced_one_anew(tmp_path):
    write_photo(photo := tmp_path / "red.png", (220, 40, 40))
    model = write_colour_model(tmp_path / "model.onnx", {"red": (255, 0, 0), "blue": (0, 0, 255)})
    with patch.object(onnx_runner, "open_session", wraps=onnx_runner.open_session) as opening:
        assert [recil.predict(model, photo)[0].answer for _ in range(3)] == ["red"] * 3
        write_colour_model(model, {"ruby": (255, 0, 0), "blue": (0, 0, 255)})
        assert recil.predict(model, photo)[0].answer == "ruby"
        recil.predict(model, photo, threads=2)
    assert [call.args[1] for call in opening.call_args_list] == [1, 1, 2]


@pytest.mark.publishes
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_openvino_gives_the_same_answers_and_sends_no_telemetry(photos, precision):
    options = {"method": "ranpac", "method_settings": "random_features=300", "unknown": True}
    run = small_run(photos, [4], deploy_precision=precision, **options)
    usual, other = (recil.predict(run.folder, photos, runtime=one) for one in (None, "openvino"))
    assert [one.answer for one in other[:40]].count("unknown") < 10
    assert [one.top[0].name for one in other[:40]] == [one.top[0].name for one in usual[:40]]
    if precision == "fp32":
        assert [one.novelty for one in other] == pytest.approx(
            [one.novelty for one in usual], abs=0.01
        )
    assert recil.evaluate(run.folder, photos, runtime="openvino").accuracy == 100

    link = run.results.mlflow
    with patch.dict("os.environ", MLFLOW_TRACKING_URI=link["tracking_uri"]):
        uri = mlflow.MlflowClient().get_run(link["run_id"]).data.tags["recil.model_uri"]
        served = mlflow.pyfunc.load_model(uri, model_config={"runtime": "openvino"})
    answer = served.predict(pd.DataFrame({"photo": [(photos / "a/0.png").read_bytes()]}))
    assert answer["score"][0] == other[0].top[0].score
    assert "openvino" in sys.modules
    assert "openvino_telemetry" not in sys.modules


def test_a_missing_openvino_is_named_with_its_remedy(photos, tmp_path):
    model = write_colour_model(tmp_path / "model.onnx", {"red": (255, 0, 0)})
    with (
        patch("recil.inference.deployed.find_spec", return_value=None),
        pytest.raises(recil.InputError, match="pip install openvino"),
    ):
        recil.predict(model, photos, runtime="openvino")


def test_predictions_are_also_metered_at_the_stations_rate(photos):
    """The plug shows 20 W above idle, so each of 5 predictions a second costs 4 J."""
    with FakePlug(1, lambda _: 80) as plug:
        options = {"meter": plug.url, "baseline_watts": 60, "inference_seconds": 1}
        results = small_run(photos, [2], predictions_per_second=5, **options).results
    assert results.station.images == 5 < results.inference.images
    assert results.summary["summary/station_j"] == pytest.approx(20 * results.station.seconds / 5)
    assert results.station.seconds >= 1
    assert 0 < results.summary["summary/station_cpu_ms"] < 100  # the waits of 200 ms are not in it
