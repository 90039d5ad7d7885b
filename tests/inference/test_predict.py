"""`recil predict`, and the same model as MLflow serves and registers it."""

import base64
import csv
import io
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import mlflow
import onnx
import pytest
import requests

import recil
from recil.cli.main import main
from tests.support.commands import BIN, refusing_url
from tests.support.deployment import mlflow_answers, model_uri
from tests.support.photos import write_photos
from tests.support.runs import series, small_run


@pytest.fixture(scope="module")
def run(session_folder):
    """A published run whose class names a spreadsheet or a terminal could misread."""
    data = write_photos(session_folder / "named", {"=1+1": 10, "[red]": 10, "ü": 10})
    return small_run(data, [2, 1], method="simplecil")


@pytest.fixture
def validation_photos(run):
    """The class of each validation photo, by its path."""
    rows = json.loads((run.folder / "split.json").read_text())["val"]
    return {Path(run.results.settings["data"], file): name for file, name, *_ in rows}


@pytest.fixture
def photo(validation_photos):
    """A photo of the class "=1+1"."""
    return next(iter(validation_photos))


@pytest.mark.publishes
def test_predictions_repeat_the_last_accuracy_with_usable_scores(run, validation_photos):
    predictions = recil.predict(run.results.mlflow["run_id"], *validation_photos)
    assert len(predictions) == 6
    hits = [item.answer == validation_photos[Path(item.file)] for item in predictions]
    assert 100 * sum(hits) / len(hits) == pytest.approx(series(run, "accuracy/top1")[-1])
    for prediction in predictions:
        assert sum(guess.score for guess in prediction.top) == pytest.approx(1)
    # The plain softmax of three cosines cannot pass 0.79.
    assert max(prediction.top[0].score for prediction in predictions) > 0.8


def test_the_formats_agree_and_names_stay_text(run, capsys):
    folder = Path(run.results.settings["data"], "=1+1")

    def printed_with(*options):
        capsys.readouterr()
        assert main(["predict", str(run.folder), "--top", "2", str(folder), *options]) == 0
        return capsys.readouterr().out

    records = json.loads(printed_with("--format", "json"))
    rows = list(csv.DictReader(io.StringIO(printed_with("--format", "csv"))))
    assert [record["answer"] for record in records] == ["=1+1"] * 10
    assert [row["answer"] for row in rows] == ["'=1+1"] * 10
    for row, record in zip(rows, records, strict=True):
        assert float(row["score_2"]) == record["top"][1]["score"]
    assert printed_with("--min-score", "1").count("unsure") == 10


def test_an_unreadable_photo_does_not_cost_the_others_their_answers(run, photo, capsys):
    Path("bad.jpg").write_text("no photo")
    shutil.copy(run.folder / "model.onnx", "copy.onnx")
    assert main(["predict", "copy.onnx", "bad.jpg", str(photo), "--format", "json"]) == 2

    printed = capsys.readouterr()
    records = json.loads(printed.out)
    assert [record["answer"] for record in records] == [None, "=1+1"]
    assert [record["error"] for record in records] == ["not an image", None]
    assert "bad.jpg (not an image)" in printed.err


def test_a_model_without_a_temperature_still_predicts(run, photo, logged):
    model = onnx.load(run.folder / "model.onnx")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    del metadata["temperature"]
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "uncalibrated.onnx")
    assert recil.predict("uncalibrated.onnx", photo)[0].answer == "=1+1"
    assert "no probabilities" in logged()


@contextmanager
def serving(uri):
    """Start `mlflow models serve`, and yield a function that returns its predictions for a body."""
    with refusing_url() as url:
        port = url.rpartition(":")[2]
    command = [BIN / "mlflow", "models", "serve", "--env-manager", "local", "-m", uri]
    command += ["--host", "127.0.0.1", "--port", port]
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}

    def predict(body):
        while server.poll() is None:
            try:
                reply = requests.post(f"{url}/invocations", json=body, timeout=120)
            except requests.ConnectionError:  # it is still starting
                time.sleep(0.3)
            else:
                return reply.json()["predictions"]
        pytest.fail("The server has stopped.")

    with subprocess.Popen(command, env=environment, start_new_session=True) as server:
        try:
            yield predict
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.publishes
def test_a_served_model_gives_the_same_answers(run, validation_photos):
    texts = [base64.b64encode(path.read_bytes()).decode() for path in validation_photos]
    records = [{"photo": text} for text in texts]
    other_forms = [
        {"instances": records},
        {"inputs": {"photo": texts}},
        {"dataframe_split": {"columns": ["photo"], "data": [[text] for text in texts]}},
    ]
    junk = {"photo": base64.b64encode(b"no photo").decode()}

    with serving(model_uri(run)) as predict:
        served = predict({"dataframe_records": records})
        for body in other_forms:
            assert predict(body) == served
        for_junk, *after_junk = predict({"dataframe_records": [junk, *records]})

    for row, prediction in zip(served, recil.predict(run.folder, *validation_photos), strict=True):
        assert row["class"] == prediction.top[0].name
        assert row["score"] == pytest.approx(prediction.top[0].score)
    assert for_junk["class"] == ""
    assert for_junk["error"]
    assert after_junk == served


@pytest.mark.publishes
def test_a_registered_version_outlasts_updates_and_the_latest_follows_them(photos):
    def knows_f(uri):
        return mlflow_answers(mlflow.pyfunc.load_model(uri), [photos / "f/0.png"]) == ["f"]

    run = small_run(photos, [2], method="simplecil")
    latest = model_uri(run)
    mlflow.register_model(latest, "parts")

    recil.update(run.folder, settle_seconds=0)
    mlflow.register_model(latest, "parts")
    assert knows_f(latest)

    recil.update(run.folder, undo=True)
    mlflow.register_model(latest, "parts")
    assert not knows_f(latest)
    assert [knows_f(f"models:/parts/{version}") for version in (1, 2, 3)] == [False, True, False]
