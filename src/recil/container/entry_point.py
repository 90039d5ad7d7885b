"""The image's entry point. It makes a container that MLflow has started look like the host.

MLflow starts it as root, with the volumes of MLproject, the store's file and the run's artifact
folder. This script makes the project appear at its path on the host, becomes the user, and runs
the command with the project's code. A container from `launcher` needs none of that.

It runs as a script, and imports nothing from recil, whose code it has yet to choose.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

PROJECT = Path("/project")
HOST_NAME = Path("/etc/host-name")
STORE = Path("/mlflow/tmp/mlruns")  # where MLflow mounts a local store's file
MOUNT_TABLE = Path("/proc/self/mountinfo")


def prepare_container(mounts: dict[Path, Path]) -> None:
    run_id = os.environ.get("MLFLOW_RUN_ID")
    artifacts = [path for path in mounts if path.match(f"{run_id}/artifacts")]
    owner = (STORE if STORE.is_file() else PROJECT).stat()
    for artifact_folder in artifacts:
        os.chown(artifact_folder, owner.st_uid, owner.st_gid)  # Docker has made it as root

    typed_in = Path(os.environ.get("PWD", PROJECT))
    project = project_on_host(typed_in, mounts[PROJECT], artifacts)
    if project and link_to_project(project):
        os.environ["RECIL_HOST_FOLDER"] = str(project)
        folder = working_folder(typed_in, project)
    else:
        project = typed_in if typed_in in mounts else PROJECT  # the user may have mounted it
        folder = typed_in
    # Outside the project it is empty, so that no relative path finds the wrong file.
    folder.mkdir(parents=True, exist_ok=True)

    for parent in (folder, project):
        give_folders_to(owner, parent / "mlruns")
    use_store_in([folder, project], owner)
    if HOST_NAME.is_file():
        os.environ.setdefault("RECIL_HOST", HOST_NAME.read_text().strip())
    os.environ["PYTHONPATH"] = str(PROJECT / "src")
    os.environ["RECIL_STARTED_BY_MLFLOW"] = "1"

    become(owner)
    os.chdir(folder)
    if os.access(project, os.W_OK):
        os.environ.setdefault("RECIL_HOME", str(project / ".recil"))


def read_mounts() -> dict[Path, Path]:
    """Return each mount point, with the path of its source within the source's file system."""
    mounts = {}
    for line in MOUNT_TABLE.read_bytes().splitlines():
        source, target = line.split()[3:5]
        mounts[_unescaped_path(target)] = _unescaped_path(source)
    return mounts


def _unescaped_path(field: bytes) -> Path:
    """The kernel writes a space in a path as \\040."""
    return Path(os.fsdecode(field.decode("unicode_escape").encode("latin-1")))


def project_on_host(typed_in: Path, source: Path, artifacts: list[Path]) -> Path | None:
    """Return the project's path on the host, or None if that cannot be known."""
    # MLflow mounts the artifacts at their path on the host, and the project may hold them too.
    for folder in artifacts:
        for parent in folder.parents:
            in_project = PROJECT / folder.relative_to(parent)
            if in_project.exists() and in_project.samefile(folder):
                return parent
    # A server keeps the artifacts. The mount's source lacks the start of the host's path.
    last_names = source.parts[1:][-2:]
    if last_names and typed_in.parts[-len(last_names) :] == last_names:
        return typed_in
    return None


def working_folder(typed_in: Path, project: Path) -> Path:
    """Return the folder in which the user has typed, by the path that it has in the container."""
    is_link_to_project = typed_in.name == project.name and not typed_in.is_relative_to(project)
    return project if is_link_to_project else typed_in


def link_to_project(folder: Path) -> bool:
    """Make `folder` lead to the project. Return False if the image itself has that folder."""
    if folder.exists() and folder.samefile(PROJECT):
        return True
    try:
        if folder.exists():  # Docker has made it, to mount the artifacts inside
            folder.rename(folder.with_name(f"{folder.name}.mlflow"))
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.symlink_to(PROJECT)
    except OSError:
        return False
    return True


def give_folders_to(owner: os.stat_result, mlruns: Path) -> None:
    """Give away the folders that Docker has made as root on the way to a run's artifacts."""
    levels = ("*", "*/*", "*/*/artifacts")  # the experiment, the run, and its artifacts
    for folder in (mlruns, *(path for level in levels for path in mlruns.glob(level))):
        if folder.is_dir() and not folder.is_symlink() and folder.stat().st_uid == 0:
            os.chown(folder, owner.st_uid, owner.st_gid)


def use_store_in(folders: list[Path], owner: os.stat_result) -> None:
    """Open the store by its path on the host if possible, so that the host sees its journal."""
    if not STORE.is_file():
        return
    for database in (path for folder in folders for path in folder.glob("*.db")):
        with suppress(OSError):  # a broken link
            if database.samefile(STORE):
                os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{database}"
                return
    os.chown(STORE.parent, owner.st_uid, owner.st_gid)  # SQLite writes its journal there


def become(owner: os.stat_result) -> None:
    os.environ.setdefault("USER", str(owner.st_uid))  # the user has no name in the image
    os.setgroups([])
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)


def main() -> None:
    mounts = read_mounts()
    if PROJECT in mounts:
        if os.getuid() != 0:
            sys.exit("recil: The container becomes your user by itself.\nLeave -A user out.")
        prepare_container(mounts)
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
