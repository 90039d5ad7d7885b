"""The station, called over HTTP as cameras and its page call it."""

import json
import shutil
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import recil
from tests.support.commands import BIN, call
from tests.support.serving import encoded, serving, shots, until
from tests.support.station import COLOUR_OF, DATA, shoot, start_line, update

RED, GREEN, YELLOW = (COLOUR_OF[name] for name in "abd")
ASK, TEACH = "ask-0123456789abcdef", "teach-0123456789abcdef"


def bearing(token):
    return {"authorization": f"Bearer {token}"}


def connection_to(station):
    return socket.create_connection(("127.0.0.1", urlsplit(station.url).port), timeout=60)


def metrics_of(station):
    families = text_string_to_metric_families(station.get("/metrics").text)
    return {(one.name, *one.labels.values()): one.value for own in families for one in own.samples}


def test_it_answers_as_predict_does_and_refuses_what_it_must(run):
    paths = shoot("a", [50, 51], folder="new")
    single, joined = (
        json.loads(call("recil", "predict", run, *own, "--format", "json").stdout)[0]
        for own in (paths[:1], [*paths, "--together"])
    )
    with serving(run) as station:
        row = station.ask(paths[0].read_bytes())
        assert row.items() >= (single | {"file": "", "task": 0, "id": 1}).items()
        views = [("photo", (str(path), path.read_bytes())) for path in paths]
        assert station.json("/predict", "POST", files=views).items() >= joined.items()

        huge = encoded(Image.new("1", (8000, 7000)))
        for status, request in (
            (422, {"data": b"no photo"}),
            (422, {"data": paths[0].read_bytes()[:200]}),
            (422, {"data": huge}),
            (422, {"files": views * 5}),
            (413, {"data": bytes(33 * 10**6)}),
            (413, {"data": (bytes(10**6) for _ in range(33))}),
            (403, {"data": b"", "headers": {"host": "attacker.invalid"}}),
            (403, {"data": b"", "headers": {"origin": "http://attacker.invalid"}}),
            (403, {"data": b"", "headers": {"origin": "null"}}),
        ):
            assert station.post("/predict", **request).status_code == status
        for name in ("../../results.json", "RUN/taught/../model.onnx", "a/a0.png", "7", "²"):
            assert station.get("/photo", params={"name": name}).status_code == 404
        for name in ("unknown", " ", "two\nlines", "x" * 81, "ä" * 79 + "\t"):
            refusal = station.post("/taught", params={"class": name}, data=shots(RED, 1)[0])
            assert refusal.status_code == 422
        assert metrics_of(station)["recil_answers_total", row["answer"]] == 2
        assert "/predict" in station.get("/docs").text
        assert "http" not in station.get("/").text
        assert "already served" in call("recil", "serve", run, "--port", "0").stderr
    assert station.process.returncode == 0


def test_beyond_loopback_it_needs_tokens(run, monkeypatch):
    with pytest.raises(recil.InputError, match="no token is set"):
        recil.serve(run, host="0.0.0.0")
    photo = shots(RED, 1)[0]
    with serving(run, RECIL_ASK_TOKEN=ASK, RECIL_TEACH_TOKEN=TEACH) as station:
        statuses = {
            token: [
                station.get("/health", headers=bearing(token)).status_code,
                station.post("/predict", data=photo, headers=bearing(token)).status_code,
                station.post("/taught?class=a", data=photo, headers=bearing(token)).status_code,
                station.get("/review", headers=bearing(token)).status_code,
            ]
            for token in ("wrong", ASK, TEACH)
        }
    assert statuses == {
        "wrong": [200, 401, 401, 401],
        ASK: [200, 200, 403, 403],
        TEACH: [200, 200, 200, 200],
    }
    monkeypatch.setenv("RECIL_ASK_TOKEN", "short")
    with pytest.raises(recil.InputError, match="16 or more"):
        recil.serve(run)


def test_refused_photos_are_grouped_labelled_and_learned(run):
    name = '<b>"M6"\\ #1/2'
    with serving(run, "--meter", "estimate", "--spot-check", 0) as station:
        rows = [station.ask(photo) for photo in shots(YELLOW, 8)]
        assert {row["answer"] for row in rows} == {"unknown"}
        (group,) = station.json("/review")
        assert sorted(map(int, group["photos"])) == [row["id"] for row in rows]
        station.label(group["photos"], name)
        assert station.json("/review") == []
        assert station.json("/status")["unlearned"] == 8

        until(lambda: (station.json("/status")["energy"] or {}).get("idle_w"))
        assert (
            station.finish("/update")["headline"] == f"Learned {name}. The station knows 4 parts."
        )
        row = station.ask(shots(YELLOW, 1, first=9)[0])
        assert (row["top"][0]["class"], row["task"]) == (name, 1)
        assert station.get("/parts/photo", params={"class": name}).content[:2] == b"\xff\xd8"
        assert station.json("/status")["unlearned"] == 0
    task = json.loads((run / "results.json").read_text())["tasks"][1]
    assert task["energy"]["source"] == "estimate"
    assert json.loads((run / "results.json").read_text())["settings"]["meter"] == "none"
    assert task["metrics"]["energy/gross_kwh"] > 0


def test_after_a_rollback_the_later_photos_are_listed_and_announced_if_they_come_back(run):
    with serving(run, "--spot-check", 100) as station:
        files = station.teach("d", shots(YELLOW, 6))
        station.finish("/update")
        station.label([station.ask(shots(YELLOW, 1, first=9)[0])["id"]], "c")
        assert station.json("/status")["spot_checks"]["wrong"] == 1
        station.label(station.json("/taught")[0]["photos"], None)

        station.finish("/rollback", to=0)
        status, (group,) = station.json("/status"), station.json("/taught")
        assert (status["unlearned"], status["spot_checks"]["checked"]) == (6, 0)
        assert (group["kind"], {*group["photos"]}) == ("unlearned", {*files})

        row = station.ask(shots(RED, 1)[0], keep=True)
        station.post("/labels", json={"photos": [str(row["id"])], "class": "a", "is_check": False})
        assert [one["kind"] for one in station.json("/review")] == ["spot_check"]
        assert station.finish("/update")["headline"].startswith("Learned d.")


def test_a_misfile_is_corrected_without_touching_the_data():
    start_line(photos=20)
    wrong, odd = (shoot(name, [77], colour)[0] for name, colour in (("a", GREEN), ("c", RED)))
    run = update(gate=False).run.folder
    with serving(run) as station:
        groups = {one["filed_as"]: one for one in station.json("/review")}
        assert (groups["a"]["photos"], groups["a"]["likely"]) == (["a/a77.png"], "b")
        assert station.get("/photo", params={"name": "a/a77.png"}).ok
        station.label(groups["a"]["photos"], "b")
        station.label(groups["c"]["photos"], "c")
        assert station.json("/review") == []
    (copy,) = (run / "taught").glob("*/*")
    assert (copy.parent.name, copy.read_bytes()) == ("b", wrong.read_bytes())
    assert odd.exists()
    assert len([*DATA.glob("*/*")]) == 62


def test_it_goes_on_with_its_last_model_if_the_files_are_lost(run):
    with serving(run) as station:
        for path in (run / "model.onnx", run / "checkpoints/task-000.onnx"):
            path.write_bytes(b"damaged")
        assert station.ask(shots(RED, 1)[0])["top"][0]["class"] == "a"
        assert station.json("/health")["alarms"] == ["model"]


def test_a_watched_file_is_answered_once_and_only_when_whole(run):
    (camera := Path("camera")).mkdir()
    red, green = shots(RED, 1)[0], shots(GREEN, 1)[0]
    (camera / "old.png").write_bytes(red)

    def answered(station):
        return sorted((one["file"], one["top"][0]["class"]) for one in station.json("/answers"))

    with serving(run, "--watch", camera) as station:
        (camera / "slow.png").write_bytes(green[:300])
        (camera / "day").mkdir()
        (camera / "day/.draft.png").write_bytes(red)
        (camera / "day/quick.png").write_bytes(red)
        assert until(lambda: answered(station)) == [("day/quick.png", "a")]
        (camera / "slow.png").write_bytes(green)
        (camera / "day/quick.png").rename(camera / "moved.png")
        until(lambda: len(answered(station)) == 2)
    (camera / "while-off.png").write_bytes(green)
    time.sleep(1)
    with serving(run, "--watch", camera) as station:
        until(lambda: len(answered(station)) == 3)
        assert station.json("/answers/latest") is None
        shutil.rmtree(camera)
        until(lambda: station.json("/health")["alarms"] == ["watch"])
        assert answered(station) == [
            ("day/quick.png", "a"),
            ("slow.png", "b"),
            ("while-off.png", "b"),
        ]


@pytest.mark.slow
def test_slow_requests_are_ended_and_delay_no_other(run):
    head = b"POST /predict HTTP/1.1\r\nhost: localhost\r\n"
    with serving(run) as station:
        slow = [connection_to(station) for _ in range(80)]
        for at, connection in enumerate(slow):
            connection.sendall(head + b"content-length: 999\r\n\r\nabc" if at % 2 else head)
        assert station.ask(shots(RED, 1)[0])["top"][0]["class"] == "a"
        for at, connection in enumerate(slow):
            with connection:
                assert connection.recv(12) == (b"HTTP/1.1 408" if at % 2 else b"")
        with connection_to(station) as endless, pytest.raises(ConnectionError):
            endless.sendall(head + b"x: " + b"x" * 10**8)


@pytest.mark.slow
def test_a_full_queue_is_refused_at_once(run):
    photo = encoded(Image.effect_noise((700, 700), 50), "JPEG")
    request = f"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(photo)}\r\n\r\n"
    with serving(run) as station:
        connections = [connection_to(station) for _ in range(200)]
        for part in (request.encode() + photo[:-1], photo[-1:]):
            for connection in connections:
                connection.sendall(part)
        statuses = {connection.recv(12)[-3:] for connection in connections}
        for connection in connections:
            connection.close()
        assert statuses == {b"200", b"503"}
        assert station.ask(photo)["id"]


@pytest.mark.slow
def test_it_keeps_to_its_own_specification(run):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
    checks += "response_schema_conformance,negative_data_rejection,unsupported_method"
    with serving(run) as station:
        for photo in shots(YELLOW, 3):
            station.ask(photo)
        words = [BIN / "schemathesis", "run", f"{station.url}/openapi.json", "--checks", checks]
        words += ["--seed", "1", "--max-examples", "40", "--generation-database", "none"]
        done = subprocess.run(words, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        assert station.ask(shots(RED, 1)[0])["top"][0]["class"] == "a"
