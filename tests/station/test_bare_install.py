"""recil-station, as `make test-station` has installed it, on a machine with no network."""

import json
import shutil
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest

import recil
from tests.support.runs import history
from tests.support.serving import serving, shots
from tests.support.station import COLOUR_OF, shoot

ROOT = Path(__file__).parents[2]


def test_the_station_needs_only_what_recil_needs():
    whole, station = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "station")
    )
    assert {*station["dependencies"]} < {*whole["dependencies"]}
    assert station["requires-python"] == whole["requires-python"]


@pytest.mark.publishes
@pytest.mark.station
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_is_small_and_teaches_a_copied_run_offline(run, origin, monkeypatch):
    venv = ROOT / ".venv-station" / origin
    files = (path for path in venv.rglob("*") if path.is_file() and not path.is_symlink())
    assert sum(path.stat().st_size for path in files) < 450e6
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []

    def call(*words):
        return subprocess.run([venv / "bin/recil", *words], capture_output=True, text=True)

    results = json.loads((run / "results.json").read_text())
    results["settings"]["data"] = "/a/disk/that/the/station/lacks"
    (run / "results.json").write_text(json.dumps(results))
    (photo,) = shoot("d", [50], folder="labelled")
    with monkeypatch.context() as station_pc:
        station_pc.setenv("RECIL_HOME", str(Path("home").absolute()))
        with serving(run, command=[venv / "bin/recil"]) as station:
            station.teach("d", shots(COLOUR_OF["d"], 10))
            assert station.finish("/update")["state"] == "deployed"
            assert station.ask(photo.read_bytes())["top"][0]["class"] == "d"
        for words in (
            ("predict", run, photo),
            ("evaluate", run, "labelled"),
            ("update", run),
            ("rollback", run),
        ):
            done = call(*words)
            assert done.returncode == 0, done.stderr
        for name in "ab":
            shoot(name, range(10), folder="new")
        for words in (("learn", "new"), ("run", "exp4"), ("sync", run), ("doctor",)):
            done = call(*words)
            assert "Traceback" not in done.stderr
            assert (done.returncode, "pip install recil" in done.stderr) == (2, True)

    office = shutil.copytree(run, "office/run")
    assert history(recil.sync(office), "data/classes") == [(0, 3), (1, 4)]
