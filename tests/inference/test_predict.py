import base64
import csv
import io
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import mlflow
import onnx
import pandas as pd
import pytest
import requests

import recil
from recil.cli.main import main
from tests.support.commands import BIN, refusing_url
from tests.support.photos import write_photos
from tests.support.runs import series, small_run


@pytest.fixture(scope="module")
def run(session_folder):
    data = write_photos(session_folder / "named", {"=1+1": 10, "[red]": 10, "ü": 10})
    return small_run(data, [2, 1], method="simplecil")


def validation_photos(run):
    rows = json.loads((run.folder / "split.json").read_text())["val"]
    return {Path(run.results.settings["data"], file): name for file, name, *_ in rows}


@pytest.mark.publishes
def test_predictions_repeat_the_last_accuracy_with_usable_scores(run):
    truths = validation_photos(run)
    predictions = recil.predict(run.results.mlflow["run_id"], *truths)
    hits = [one.answer == truths[Path(one.file)] for one in predictions]
    assert 100 * sum(hits) / len(hits) == pytest.approx(series(run, "accuracy/top1")[-1])
    assert [sum(score for _, score in one.top) for one in predictions] == pytest.approx([1] * 6)
    # The plain softmax of three cosines cannot pass 0.79.
    assert max(one.top[0].score for one in predictions) > 0.8


def test_the_formats_agree_and_names_stay_text(run, capsys):
    folder = Path(run.results.settings["data"], "=1+1")

    def printed(*options):
        capsys.readouterr()
        assert main(["predict", str(run.folder), "--top", "2", str(folder), *options]) == 0
        return capsys.readouterr().out

    records = json.loads(printed("--format", "json"))
    rows = list(csv.DictReader(io.StringIO(printed("--format", "csv"))))
    assert [record["answer"] for record in records] == ["=1+1"] * 10
    assert [row["answer"] for row in rows] == ["'=1+1"] * 10
    assert [float(row["score_2"]) for row in rows] == [one["top"][1]["score"] for one in records]
    assert printed("--min-score", "1").count("unsure") == 10


def test_an_unreadable_photo_does_not_cost_the_others_their_answers(run, capsys):
    good = next(iter(validation_photos(run)))
    Path("bad.jpg").write_text("no photo")
    shutil.copy(run.folder / "model.onnx", "copy.onnx")
    assert main(["predict", "copy.onnx", "bad.jpg", str(good), "--format", "json"]) == 2
    output = capsys.readouterr()
    answers = [(one["answer"], one["error"]) for one in json.loads(output.out)]
    assert answers == [(None, "not an image"), ("=1+1", None)]
    assert "bad.jpg (not an image)" in output.err


def test_a_model_without_a_temperature_still_predicts(run, logged):
    model = onnx.load(run.folder / "model.onnx")
    kept = {one.key: one.value for one in model.metadata_props if one.key != "temperature"}
    onnx.helper.set_model_props(model, kept)
    onnx.save(model, "old.onnx")
    assert recil.predict("old.onnx", next(iter(validation_photos(run))))[0].answer == "=1+1"
    assert "no probabilities" in logged()


@pytest.mark.publishes
def test_a_served_model_gives_the_same_answers(run):
    photos = list(validation_photos(run))
    with refusing_url() as url:
        port = url.rpartition(":")[2]
    command = [BIN / "mlflow", "models", "serve", "--env-manager", "local", "--port", port]
    command += ["--host", "127.0.0.1", "-m", f"runs:/{run.results.mlflow['run_id']}/model"]
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}
    records = [{"photo": base64.b64encode(path.read_bytes()).decode()} for path in photos]
    with subprocess.Popen(command, env=environment, start_new_session=True) as server:
        try:
            reply = None
            while reply is None and server.poll() is None:
                time.sleep(0.3)
                with suppress(requests.ConnectionError):
                    body = {"dataframe_records": records}
                    reply = requests.post(f"{url}/invocations", json=body, timeout=120)
            texts = [one["photo"] for one in records]
            junk = {"photo": base64.b64encode(b"no photo").decode()}
            *in_other_forms, with_junk = (
                requests.post(f"{url}/invocations", json=body, timeout=120).json()["predictions"]
                for body in (
                    {"instances": records},
                    {"inputs": {"photo": texts}},
                    {"dataframe_split": {"columns": ["photo"], "data": [[one] for one in texts]}},
                    {"dataframe_records": [junk, *records]},
                )
            )
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
    expected = [one.top[0] for one in recil.predict(run.folder, *photos)]
    served = [(one["class"], pytest.approx(one["score"])) for one in reply.json()["predictions"]]
    assert served == expected
    assert [*in_other_forms, with_junk[1:]] == [reply.json()["predictions"]] * 4
    assert (with_junk[0]["class"], bool(with_junk[0]["error"])) == ("", True)


@pytest.mark.publishes
def test_a_registered_version_outlasts_updates_and_the_latest_follows_them(photos):
    run = small_run(photos, [2], method="simplecil")
    uri = f"runs:/{run.results.mlflow['run_id']}/model"
    photo = pd.DataFrame({"photo": [(photos / "f/0.png").read_bytes()]})

    def knows_f(uri):
        return mlflow.pyfunc.load_model(uri).predict(photo)["class"][0] == "f"

    mlflow.register_model(uri, "parts")
    recil.update(run.folder, settle_seconds=0)
    mlflow.register_model(uri, "parts")
    assert knows_f(uri)
    recil.update(run.folder, undo=True)
    mlflow.register_model(uri, "parts")
    assert not knows_f(uri)
    assert [knows_f(f"models:/parts/{version}") for version in (1, 2, 3)] == [False, True, False]
