"""recil-station, as `make test-station` has installed it, on a machine with no network."""

import json
import shutil
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest

import recil
from recil.errors import InputError, explaining_missing_packages
from tests.support.runs import history
from tests.support.serving import serving, shots
from tests.support.station import COLOUR_OF, shoot

ROOT = Path(__file__).parents[2]


def read_project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def size_bytes(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    return sum(path.stat().st_size for path in files)


def network_interfaces():
    """Return the names of the Ethernet and wireless interfaces."""
    return [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]


def point_at_missing_data(run):
    results = json.loads((run / "results.json").read_text())
    results["settings"]["data"] = "/a/disk/that/the/station/lacks"
    (run / "results.json").write_text(json.dumps(results))


def test_the_station_needs_only_what_recil_needs():
    full = read_project(ROOT)
    station = read_project(ROOT / "station")
    assert set(station["dependencies"]) < set(full["dependencies"])
    assert station["requires-python"] == full["requires-python"]


def test_each_package_that_the_station_lacks_is_explained():
    left_out = set(read_project(ROOT)["dependencies"])
    left_out -= set(read_project(ROOT / "station")["dependencies"])
    for requirement in left_out:
        distribution = requirement.partition(">")[0]
        module = {"scikit-learn": "sklearn"}.get(distribution, distribution.replace("-", "_"))
        with pytest.raises(InputError, match="pip install recil"), explaining_missing_packages():
            raise ModuleNotFoundError(name=module)


@pytest.mark.publishes
@pytest.mark.station
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_is_small_and_teaches_a_copied_run_offline(run, origin, monkeypatch):
    venv = ROOT / ".venv-station" / origin
    program = venv / "bin/recil"
    assert size_bytes(venv) < 450e6
    assert network_interfaces() == []

    def call(*arguments):
        return subprocess.run([program, *arguments], capture_output=True, text=True)

    point_at_missing_data(run)
    (photo,) = shoot("d", [50], folder="labelled")
    with monkeypatch.context() as station_pc:
        station_pc.setenv("RECIL_HOME", str(Path("home").absolute()))
        with serving(run, command=[program]) as station:
            station.teach("d", shots(COLOUR_OF["d"], 10))
            assert station.finish("/update")["state"] == "deployed"
            assert station.ask(photo.read_bytes())["top"][0]["class"] == "d"

        station_commands = [
            ("predict", run, photo),
            ("evaluate", run, "labelled"),
            ("update", run),
            ("rollback", run),
        ]
        for arguments in station_commands:
            process = call(*arguments)
            assert process.returncode == 0, process.stderr

        for name in "ab":
            shoot(name, range(10), folder="new")
        office_commands = [("learn", "new"), ("run", "exp4"), ("sync", run), ("doctor",)]
        for arguments in office_commands:
            process = call(*arguments)
            assert process.returncode == 2
            assert "pip install recil" in process.stderr
            assert "Traceback" not in process.stderr

    office_copy = shutil.copytree(run, "office/run")
    assert history(recil.sync(office_copy), "data/classes") == [(0, 3), (1, 4)]
