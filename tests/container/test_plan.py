from pathlib import Path

import pytest
from mlflow import MlflowClient

from recil.cli.docker import read_command_line
from recil.cli.main import overview
from recil.container.plan import plan_container
from tests.support.runs import small_run


def container_for(words):
    return plan_container(read_command_line(overview, words))


def mounts(*options):
    plan = container_for(["recil", "run", "exp4", *options])
    return {mount.target: "ro" if mount.read_only else "rw" for mount in plan.mounts}


@pytest.fixture
def elsewhere(tmp_path_factory):
    return tmp_path_factory.mktemp("elsewhere")


def test_what_the_settings_file_names_is_mounted(elsewhere):
    (elsewhere / "photos").mkdir()
    (elsewhere / "own.py").touch()
    (elsewhere / "run.yaml").write_text("data: photos\nout: runs/one\nmethod: own.py:Own\n")
    found = mounts("--config", str(elsewhere / "run.yaml"))
    assert {path.name: mode for path, mode in found.items() if elsewhere in path.parents} == {
        "run.yaml": "ro",
        "photos": "ro",
        "own.py": "ro",
        "one": "rw",
    }


def test_every_value_of_a_sweep_is_mounted(elsewhere):
    for name in "abc":
        (elsewhere / name).mkdir()
    (elsewhere / "own.py").touch()
    words = ["--data", f"{elsewhere}/a,{elsewhere}/b", "--grid", f"method={elsewhere}/own.py:X,der"]
    plan = container_for(["recil", "sweep", *words, "--grid", "seed=1,2"])
    targets = [mount.target for mount in plan.mounts if elsewhere in mount.target.parents]
    assert [target.name for target in targets] == ["a", "b", "own.py"]


def test_the_routine_gets_its_photos_and_may_write_to_its_run(elsewhere, photos):
    run = small_run(photos, [2], method="simplecil", out=elsewhere / "run")
    (elsewhere / "new").mkdir()
    (elsewhere / "parts.csv").touch()

    def modes(*words):
        plan = container_for(["recil", *map(str, words)])
        inside = [mount for mount in plan.mounts if elsewhere in mount.target.parents]
        return {mount.target.name: "ro" if mount.read_only else "rw" for mount in inside}

    new = elsewhere / "new"
    page = elsewhere / "pages/new.html"
    assert modes("update", run.folder, "--data", new) == {"run": "rw", "new": "ro"}
    assert modes("predict", run.folder, "--top", 1, new) == {"run": "rw", "new": "ro"}
    assert modes("predict", run.folder / "model.onnx", new) == {"model.onnx": "ro", "new": "ro"}
    refit = modes("evaluate", run.folder / "model.onnx", new, "--refit")
    assert refit == {"run": "rw", "new": "ro"}
    assert modes("serve", run.folder, "--watch", new) == {"run": "rw", "new": "ro"}
    found = modes("inspect", new, "--metadata", elsewhere / "parts.csv", "--out", page)
    assert found == {"new": "ro", "parts.csv": "ro", "pages": "rw"}


def test_a_link_is_mounted_with_its_target(elsewhere, monkeypatch):
    (elsewhere / "disk").mkdir()
    (elsewhere / "link").symlink_to("disk")
    monkeypatch.setenv("RECIL_DATA", str(elsewhere / "link"))
    assert {elsewhere / "link", elsewhere / "disk"} <= mounts().keys()


def test_photos_beside_the_store_are_read_only(session_folder, photos):
    found = mounts("--data", str(photos))
    assert found[session_folder] == "rw"
    assert found[photos] == "ro"


def test_an_experiments_own_artifact_folder_is_mounted(elsewhere, monkeypatch):
    MlflowClient().create_experiment("far", (elsewhere / "far away").as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "far")
    assert mounts()[elsewhere / "far away"] == "rw"


def test_missing_data_is_not_made(elsewhere):
    assert elsewhere / "absent" not in mounts(f"--data={elsewhere}/absent")
    assert not (elsewhere / "absent").exists()


def test_the_gpu_is_passed_unless_cpu_was_asked_for(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program: program)
    assert container_for(["recil", "run", "exp4"]).with_gpus
    assert not container_for(["recil", "run", "exp4", "--device", "cpu"]).with_gpus
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not container_for(["recil", "run", "exp4"]).with_gpus


def test_the_stores_credentials_go_along(monkeypatch, elsewhere):
    (elsewhere / ".aws").mkdir()
    (elsewhere / "plug.pem").touch()
    given = {"HOME": elsewhere, "RECIL_METER_CERTIFICATE": elsewhere / "plug.pem"}
    for name, value in (given | {"AWS_PROFILE": "line", "PGPASSWORD": "x"}).items():
        monkeypatch.setenv(name, str(value))
    plan = container_for(["recil", "run", "exp4"])
    assert {"AWS_PROFILE", "PGPASSWORD"} <= plan.environment.keys()
    assert mounts()[Path("/tmp/.aws")] == mounts()[elsewhere / "plug.pem"] == "ro"


@pytest.mark.parametrize(
    "name", ["MLFLOW_TRACKING_SERVER_CERT_PATH", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]
)
def test_a_companys_certificate_authority_goes_along(name, monkeypatch, elsewhere):
    path = elsewhere / "company.pem"
    path.touch()
    monkeypatch.setenv(name, str(path))
    assert container_for(["recil", "run", "exp4"]).environment[name] == str(path)
    assert mounts()[path] == "ro"
