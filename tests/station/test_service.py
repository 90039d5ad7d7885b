"""The station, called over HTTP as cameras and its page call it."""

import io
import json
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import recil
from tests.support.commands import BIN
from tests.support.serving import Client, encoded, serving, shots, until
from tests.support.station import COLOUR_OF, DATA, shoot, start_classifier, update

RED = COLOUR_OF["a"]
GREEN = COLOUR_OF["b"]
YELLOW = COLOUR_OF["d"]
(RED_PHOTO,) = shots(RED, 1)
(GREEN_PHOTO,) = shots(GREEN, 1)
ASK_TOKEN = "ask-0123456789abcdef"
TEACH_TOKEN = "teach-0123456789abcdef"


@pytest.fixture(scope="module")
def shared_run(learned, tmp_path_factory):
    return shutil.copytree(learned, tmp_path_factory.mktemp("shared") / "run")


@pytest.fixture(scope="module")
def shared_station(shared_run):
    """One station for all tests that teach it nothing. Its log has their answers."""
    with serving(shared_run) as station:
        yield station


def best_class(row):
    return row["top"][0]["class"]


def as_form(paths):
    return [("photo", (str(path), path.read_bytes())) for path in paths]


def counted_answers(station, answer):
    """Return the count of one answer in /metrics."""
    for family in text_string_to_metric_families(station.get("/metrics").text):
        for sample in family.samples:
            if sample.name == "recil_answers_total" and sample.labels == {"answer": answer}:
                return sample.value
    return 0


def connect_to(station):
    return socket.create_connection(("127.0.0.1", urlsplit(station.url).port), timeout=60)


def test_it_answers_a_photo_as_predict_does(shared_station, shared_run):
    (path,) = shoot("a", [50], folder="new")
    (prediction,) = recil.predict(shared_run, path)
    expected = prediction.as_row() | {"file": "", "task": 0}
    assert shared_station.ask(path.read_bytes()).items() >= expected.items()


def test_it_joins_several_views_as_predict_does(shared_station, shared_run):
    paths = shoot("a", [50, 51], folder="new")
    (prediction,) = recil.predict(shared_run, *paths, together=True)
    row = shared_station.json("/predict", "POST", files=as_form(paths))
    assert row.items() >= prediction.as_row().items()


def test_its_metrics_count_each_answer_and_no_refusal(shared_station):
    paths = shoot("a", [50, 51], folder="new")
    answer = shared_station.ask(paths[0].read_bytes())["answer"]
    before = counted_answers(shared_station, answer)

    shared_station.ask(paths[0].read_bytes())
    shared_station.json("/predict", "POST", files=as_form(paths))
    shared_station.post("/predict", data=paths[0].read_bytes()[:200])

    assert counted_answers(shared_station, answer) == before + 2


def test_a_request_without_usable_photos_is_refused(shared_station):
    too_many_pixels = encoded(Image.new("1", (8000, 7000)))
    too_many_views = [("photo", ("part.png", RED_PHOTO))] * 10
    assert shared_station.post("/predict", data=b"no photo").status_code == 422
    assert shared_station.post("/predict", data=RED_PHOTO[:200]).status_code == 422
    assert shared_station.post("/predict", data=too_many_pixels).status_code == 422
    assert shared_station.post("/predict", files=too_many_views).status_code == 422


def test_an_unreadable_photo_has_its_record_too(shared_station):
    shared_station.post("/predict", data=b"no photo", params={"reference": "serial 7"})
    row = shared_station.json("/answers")[0]
    assert row["reference"] == "serial 7"
    assert row["doubtful"] is True
    assert row["reason"] == "unreadable"


def test_the_export_has_each_decision_and_no_formula(shared_station):
    form = [("photo", ("=1+1.png", RED_PHOTO))]
    params = {"reference": '@SUM(A1),"ü"', "source": "page"}
    row = shared_station.json("/predict", "POST", files=form, params=params)
    shared_station.label([row["id"]], "unknown")

    exported = shared_station.exported()[-1]
    assert exported["id"] == str(row["id"])
    assert exported["source"] == "page"
    assert exported["file"] == "'=1+1.png"
    assert exported["reference"] == '\'@SUM(A1),"ü"'
    assert exported["best_class"] == "a"
    assert exported["decision"] == "unknown"
    assert exported["decided"] >= exported["time"]


def test_a_recent_answer_has_a_close_up_and_a_whole_picture(shared_station):
    scene = Image.new("RGB", (800, 600), "silver")
    scene.paste("red", (500, 200, 520, 220))
    name = shared_station.ask(encoded(scene))["id"]

    def red_share(**params):
        content = shared_station.get("/photo", params={"name": name, **params}).content
        red, green, _ = np.asarray(Image.open(io.BytesIO(content)), int).T
        return np.mean(red - green > 128)

    assert red_share(whole=True) == pytest.approx(20**2 / (800 * 600), rel=0.2)
    assert red_share() == pytest.approx(20**2 / 320**2, rel=0.2)


def test_a_request_that_is_too_large_is_refused_with_or_without_its_length(shared_station):
    chunks = (bytes(10**6) for _ in range(33))
    assert shared_station.post("/predict", data=bytes(33 * 10**6)).status_code == 413
    assert shared_station.post("/predict", data=chunks).status_code == 413


@pytest.mark.parametrize(
    "headers",
    [{"host": "attacker.invalid"}, {"origin": "http://attacker.invalid"}, {"origin": "null"}],
)
def test_other_sites_are_refused(shared_station, headers):
    assert shared_station.post("/predict", data=b"", headers=headers).status_code == 403


@pytest.mark.parametrize(
    "name", ["../../results.json", "RUN/taught/../model.onnx", "a/a0.png", "7000000", "²"]
)
def test_only_listed_photos_can_be_read(shared_station, name):
    assert shared_station.get("/photo", params={"name": name}).status_code == 404


@pytest.mark.parametrize("name", ["unknown", " ", "two\nlines", "x" * 81, "ä" * 79 + "\t"])
def test_a_bad_class_name_is_refused(shared_station, name):
    response = shared_station.post("/taught", params={"class": name}, data=RED_PHOTO)
    assert response.status_code == 422


def test_its_api_is_documented_under_its_public_names(shared_station):
    assert "/predict" in shared_station.get("/docs").text
    schemas = shared_station.json("/openapi.json")["components"]["schemas"]
    assert schemas.keys() >= {"Answer", "Group", "Guess", "Job", "Refusal"}


def test_its_page_loads_nothing_from_other_sites(shared_station):
    assert "http" not in shared_station.get("/").text


def test_a_run_is_served_only_once(shared_station, shared_run):
    with pytest.raises(recil.InputError, match="already served"):
        recil.serve(shared_run, port=0)


def test_beyond_loopback_it_needs_a_token(run):
    with pytest.raises(recil.InputError, match="no token is set"):
        recil.serve(run, host="0.0.0.0")


def test_a_short_token_is_refused(run, monkeypatch):
    monkeypatch.setenv("RECIL_ASK_TOKEN", "short")
    with pytest.raises(recil.InputError, match="16 or more"):
        recil.serve(run)


def status_codes_with(station, token):
    headers = {"authorization": f"Bearer {token}"}
    return {
        "health": station.get("/health", headers=headers).status_code,
        "predict": station.post("/predict", data=RED_PHOTO, headers=headers).status_code,
        "teach": station.post("/taught?class=a", data=RED_PHOTO, headers=headers).status_code,
        "review": station.get("/review", headers=headers).status_code,
    }


def test_each_token_opens_only_its_own_routes(run):
    with serving(run, RECIL_ASK_TOKEN=ASK_TOKEN, RECIL_TEACH_TOKEN=TEACH_TOKEN) as station:
        stranger = status_codes_with(station, "wrong")
        camera = status_codes_with(station, ASK_TOKEN)
        operator = status_codes_with(station, TEACH_TOKEN)

    assert stranger == {"health": 200, "predict": 401, "teach": 401, "review": 401}
    assert camera == {"health": 200, "predict": 200, "teach": 403, "review": 403}
    assert operator == {"health": 200, "predict": 200, "teach": 200, "review": 200}
    assert station.process.returncode == 0


def idle_w(station):
    energy = station.json("/status")["energy"]
    return energy["idle_w"] if energy else None


@pytest.mark.usefixtures("without_mlflow_and_plots")
@pytest.mark.slow
def test_refused_photos_are_grouped_labelled_and_learned(run):
    name = '<b>"M6"\\ #1/2'
    with serving(run, "--meter", "estimate", "--spot-check", 0) as station:
        rows = [station.ask(photo) for photo in shots(YELLOW, 8)]
        ids = [row["id"] for row in rows]
        assert ids == list(range(ids[0], ids[0] + 8))
        assert {row["answer"] for row in rows} == {"unknown"}
        (group,) = station.json("/review")
        assert sorted(int(photo) for photo in group["photos"]) == ids

        station.label(group["photos"], name)
        assert station.json("/review") == []
        assert station.json("/status")["unlearned"] == 8

        until(lambda: idle_w(station))
        outcome = station.finish("/update")
        assert outcome["headline"] == f"Learned {name}. The station knows 4 parts."

        row = station.ask(shots(YELLOW, 1, first=9)[0])
        assert best_class(row) == name
        assert row["task"] == 1
        part_photo = station.get("/parts/photo", params={"class": name}).content
        assert part_photo.startswith(b"\xff\xd8")  # a JPEG
        assert station.json("/status")["unlearned"] == 0

    results = json.loads((run / "results.json").read_text())
    task = results["tasks"][1]
    assert task["energy"]["source"] == "estimate"
    assert task["metrics"]["energy/gross_kwh"] > 0
    assert results["settings"]["meter"] == "none"


@pytest.mark.usefixtures("without_mlflow_and_plots")
@pytest.mark.slow
def test_after_a_rollback_the_later_photos_are_listed_and_announced_if_they_come_back(run):
    with serving(run, "--spot-check", 100) as station:
        files = station.teach("d", shots(YELLOW, 6))
        station.finish("/update")

        # A spot check of the new model, whose photo is then removed from the taught ones.
        row = station.ask(RED_PHOTO)
        station.label([row["id"]], "c")
        assert station.json("/status")["spot_checks"]["wrong"] == 1
        station.label(station.json("/taught")[0]["photos"], None)

        station.finish("/rollback", to=0)
        status = station.json("/status")
        assert status["unlearned"] == 6
        assert status["spot_checks"]["checked"] == 0
        (group,) = station.json("/taught")
        assert group["kind"] == "unlearned"
        assert set(group["photos"]) == set(files)

        station.teach("a", [RED_PHOTO])
        assert station.finish("/update")["headline"].startswith("Learned d.")


def test_a_misfile_is_corrected_without_touching_the_data():
    start_classifier(photos=20)
    (misfiled,) = shoot("a", [77], GREEN)
    (unusual,) = shoot("c", [77], RED)
    run = update(gate=False).run.folder

    with serving(run) as station:
        groups = {group["filed_as"]: group for group in station.json("/review")}
        assert groups["a"]["photos"] == ["a/a77.png"]
        assert groups["a"]["likely"] == "b"
        assert station.get("/photo", params={"name": "a/a77.png"}).ok

        station.label(groups["a"]["photos"], "b")
        station.label(groups["c"]["photos"], "c")
        assert station.json("/review") == []

    (taught_copy,) = (run / "taught").glob("*/*")
    assert taught_copy.parent.name == "b"
    assert taught_copy.read_bytes() == misfiled.read_bytes()
    assert unusual.exists()
    assert len(list(DATA.glob("*/*"))) == 62


def test_it_goes_on_with_its_last_model_if_the_files_are_lost(run):
    with serving(run) as station:
        (run / "model.onnx").write_bytes(b"damaged")
        (run / "checkpoints/task-000.onnx").write_bytes(b"damaged")
        assert best_class(station.ask(RED_PHOTO)) == "a"
        assert station.json("/health")["alarms"] == ["model"]


@pytest.mark.slow
def test_slow_requests_are_ended_and_delay_no_other(run):
    unfinished_headers = b"POST /predict HTTP/1.1\r\nhost: localhost\r\n"
    unfinished_body = unfinished_headers + b"content-length: 999\r\n\r\nabc"
    with serving(run) as station:
        slow_in_headers = [connect_to(station) for _ in range(40)]
        slow_in_body = [connect_to(station) for _ in range(40)]
        for connection in slow_in_headers:
            connection.sendall(unfinished_headers)
        for connection in slow_in_body:
            connection.sendall(unfinished_body)

        assert best_class(station.ask(RED_PHOTO)) == "a"
        for connection in slow_in_headers:
            with connection:
                assert connection.recv(12) == b""
        for connection in slow_in_body:
            with connection:
                assert connection.recv(12) == b"HTTP/1.1 408"

        endless_header = b"x: " + b"x" * 10**8
        with connect_to(station) as connection, pytest.raises(ConnectionError):
            connection.sendall(unfinished_headers + endless_header)


@pytest.mark.slow
def test_a_full_queue_is_refused_at_once(run):
    photo = encoded(Image.effect_noise((700, 700), 50), "JPEG")
    headers = f"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(photo)}\r\n\r\n"
    request = headers.encode() + photo
    with serving(run) as station:
        # Each last byte is held back, so that all requests are complete at nearly the same time.
        connections = [connect_to(station) for _ in range(200)]
        for connection in connections:
            connection.sendall(request[:-1])
        for connection in connections:
            connection.sendall(request[-1:])

        status_lines = {connection.recv(12) for connection in connections}
        for connection in connections:
            connection.close()
        assert status_lines == {b"HTTP/1.1 200", b"HTTP/1.1 503"}
        assert station.ask(photo)["id"]


@pytest.mark.slow
def test_it_keeps_to_its_own_specification(run):
    checks = [
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_schema_conformance",
        "negative_data_rejection",
        "unsupported_method",
    ]
    with serving(run) as station:
        for photo in shots(YELLOW, 3):
            station.ask(photo)

        command = [BIN / "schemathesis", "run", f"{station.url}/openapi.json"]
        command += ["--checks", ",".join(checks)]
        command += ["--seed", "1", "--max-examples", "40", "--generation-database", "none"]
        process = subprocess.run(command, capture_output=True, text=True)

        assert process.returncode == 0, process.stdout
        assert best_class(station.ask(RED_PHOTO)) == "a"


@pytest.mark.slow
def test_large_photos_for_teaching_wait_for_a_worker(run):
    photo = encoded(Image.new("RGBA", (7000, 7000), (9, 9, 9, 128)))
    one_photo_kb = 3 * 4 * 7000**2 / 1000  # itself, the white behind it, and both together

    def teach(url):
        with Client(url) as client:
            client.teach("a", [photo])

    with serving(run, "--threads", 64) as station, ThreadPoolExecutor(5) as threads:
        list(threads.map(teach, [station.url] * 5))
        status = Path(f"/proc/{station.process.pid}/status").read_text()
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    assert peak_kb < 2 * one_photo_kb
