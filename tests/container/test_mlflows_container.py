"""The container that MLflow itself starts: its entry point, and the check of what it lacks."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient

from recil.cli.docker import read_command_line
from recil.cli.main import overview
from recil.container import checks, entry_point
from recil.errors import InputError
from recil.files import absolute
from recil.runs.link import environment_link
from recil.runs.tracking.store import Store
from tests.support.commands import refusing_url
from tests.support.fake_plug import FakePlug


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.setattr(entry_point, "PROJECT", folder)
    return folder


def test_the_projects_path_follows_from_the_artifacts_that_it_holds(project, tmp_path):
    (project / "mlruns/0/1a/artifacts").mkdir(parents=True)
    clone = tmp_path / "clone"
    clone.symlink_to(project)
    artifacts = [clone / "mlruns/0/1a/artifacts"]
    assert entry_point.project_on_host(Path("/a/link"), Path("/disk/x"), artifacts) == clone


@pytest.mark.parametrize(
    ("typed_in", "source", "is_project"),
    [
        ("/home/ann/recil", "/home/ann/recil", True),
        ("/home/ann/recil", "/ann/recil", True),  # /home is a file system of its own
        ("/home/ann/recil", "/@home/ann/recil", True),  # as btrfs names it
        ("/home/ann/study", "/tmp/tmp4k2", False),  # a git URL
        ("/home/ann/recil", "/home/bob/recil", False),
        ("/home/ann", "/", False),
    ],
)
def test_without_local_artifacts_the_mounts_source_decides(typed_in, source, is_project, project):
    found = entry_point.project_on_host(Path(typed_in), Path(source), artifacts=[])
    assert found == (Path(typed_in) if is_project else None)


@pytest.mark.parametrize(
    ("typed_in", "folder"),
    [
        ("/data/recil", "/data/recil"),
        ("/data/recil/line2", "/data/recil/line2"),
        ("/home/ann/link/recil", "/data/recil"),
        ("/home/ann/study", "/home/ann/study"),  # only its store lies in the project
    ],
)
def test_relative_paths_start_where_the_user_has_typed(typed_in, folder):
    assert entry_point.working_folder(Path(typed_in), Path("/data/recil")) == Path(folder)


def test_another_user_than_root_is_refused_instead_of_running_unchecked(project, monkeypatch):
    monkeypatch.setattr(entry_point, "read_mounts", lambda: {project: Path("/recil")})
    monkeypatch.setattr("os.getuid", lambda: 1000)
    with pytest.raises(SystemExit, match="Leave -A user out"):
        entry_point.main()


def test_the_hosts_path_replaces_the_folder_that_docker_has_made(project, tmp_path):
    (project / "MLproject").touch()
    (tmp_path / "home/recil/mlruns").mkdir(parents=True)
    assert entry_point.link_to_project(tmp_path / "home/recil")
    assert (tmp_path / "home/recil/MLproject").exists()


def test_a_mount_may_have_a_space_and_an_umlaut(tmp_path, monkeypatch):
    table = tmp_path / "mountinfo"
    table.write_text("61 52 254:0 /my\\040Schräubchen /project rw - ext4 /dev/vda rw\n", "utf-8")
    monkeypatch.setattr(entry_point, "MOUNT_TABLE", table)
    assert entry_point.read_mounts() == {Path("/project"): Path("/my Schräubchen")}


def test_a_path_in_the_project_is_stored_as_the_host_knows_it(monkeypatch):
    assert absolute("/project/photos") == Path("/project/photos")
    monkeypatch.setenv("RECIL_HOST_FOLDER", "/home/ann/recil")
    assert absolute("photos", Path("/project")) == Path("/home/ann/recil/photos")
    assert absolute("/projects/photos") == Path("/projects/photos")


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A container without a GPU, in which only the current folder is the host's."""
    monkeypatch.setattr(checks, "has_nvidia_card", lambda: False)
    monkeypatch.setattr(checks, "is_on_host", lambda path: path.resolve().is_relative_to(tmp_path))
    monkeypatch.setenv("RECIL_HOME", "/tmp/.recil")
    Path("MLproject").touch()


def check(*words):
    checks.require_needs(read_command_line(overview, ["recil", *words]), words)


def remedy_for(*words, lacking):
    with pytest.raises(InputError, match=lacking) as error:
        check(*words)
    return error.value.remedy.splitlines()[0]


def test_what_lies_in_the_project_needs_no_flag(container):
    Path("photos").mkdir()
    check("run", "exp4")
    check("learn", "--data", "photos", "--out", "line1")
    with FakePlug(1, lambda _: 50) as plug:
        check("run", "exp4", "--meter", plug.url)


@pytest.mark.parametrize(
    ("words", "lacking", "options"),
    [
        (["run", "exp4", "--data", "/it's"], "/it's", """-e exp4 -P 'data=/it'"'"'s'"""),
        (["run", "exp1", "--data", "invar100"], ".recil", "-e exp1 -P data=invar100"),
        (["run", "exp4", "--config", "../a.yaml"], "a.yaml", "-e exp4 -P config=../a.yaml"),
        (["run", "exp4", "--out", "/srv/a"], "/srv/a", "-e exp4 -P out=/srv/a"),
        (["update", "/a", "--dry_run", "true"], "/a", "-e update -P run=/a -P dry_run=true"),
    ],
)
def test_a_path_outside_the_project_takes_the_backend(words, lacking, options, container):
    assert remedy_for(*words, lacking=lacking) == f"Type: mlflow run . {options} --backend recil"


def test_the_command_keeps_the_experiment_and_names_no_project_that_is_not_here(
    container, monkeypatch
):
    Path("MLproject").unlink()
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "7")
    remedy = remedy_for("run", "exp4", "--data", "/a", lacking="/a")
    assert remedy == "Type: mlflow run PROJECT -e exp4 -P data=/a --experiment-id 7 --backend recil"


def test_a_run_that_is_named_by_its_id_may_lie_outside_the_project(container):
    run = MlflowClient().create_run("0", tags={"recil.folder": "/home/ann/.recil/runs/first"})
    assert "--backend recil" in remedy_for("resume", run.info.run_id, lacking="runs/first")


@pytest.mark.parametrize(
    ("address", "port"),
    [("postgresql://ann@localhost/runs", 5432), ("tasmota+https://127.0.0.1", 443)],
)
def test_a_server_without_a_port_has_its_schemes(address, port):
    assert checks._loopback_server(address)[1] == port


def test_a_class_that_is_a_link_to_another_disk_is_not_passed_over(container):
    Path("photos").mkdir()
    Path("photos/bolt").symlink_to("/mnt/bolts/monday")
    assert "--backend recil" in remedy_for("learn", "--data", "photos", lacking="/mnt/bolts")


def test_a_meter_on_the_hosts_loopback_takes_its_network(container):
    with refusing_url() as url:
        remedy = remedy_for("run", "exp4", "--meter", url, lacking="the host's network")
    assert remedy == f"Type: mlflow run . -e exp4 -P meter={url} -A network=host"


def test_nothing_trains_on_the_cpu_beside_a_gpu_that_was_not_given(container, monkeypatch):
    monkeypatch.setattr(checks, "has_nvidia_card", lambda: True)
    monkeypatch.setattr(checks, "_GPU_DEVICE", Path("nvidiactl"))
    Path("photos").mkdir()
    remedy = remedy_for("run", "exp4", lacking="without the GPU")
    assert remedy == "Type: mlflow run . -e exp4 -A gpus=all"
    remedy_for("learn", "--data", "photos", "--method", "replay", lacking="the GPU")
    check("learn", "--data", "photos", "--effort", "high")
    check("run", "exp4", "--device", "cpu")
    check("run", "custom", "--method", "layer-lda", "--validation", "cross")
    check("learn", "--data", "photos")  # the classifier has no use for it

    Path("nvidiactl").touch()
    check("run", "exp4")
    with refusing_url() as url:
        remedy = remedy_for("run", "exp4", "--meter", url, lacking="without the host's network")
    assert remedy.endswith("-A gpus=all -A network=host")


def test_a_store_of_another_mlflow_is_left_as_it_is(monkeypatch):
    monkeypatch.setenv("RECIL_CONTAINER", "1")
    Store(environment_link())
    with closing(sqlite3.connect("older.db")) as database, database:
        database.execute("CREATE TABLE alembic_version (version_num TEXT)")
        database.execute("INSERT INTO alembic_version VALUES ('451aebb31d03')")
    before = Path("older.db").read_bytes()
    with pytest.raises(InputError, match="another version"):
        Store({"tracking_uri": f"sqlite:///{absolute('older.db')}"})
    assert Path("older.db").read_bytes() == before
