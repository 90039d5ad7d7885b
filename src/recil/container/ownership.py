"""Gives the user the artifact folders that Docker has made as root for a plain `docker_env`."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from recil.container.needs import IMAGE, artifact_folders
from recil.runs.link import environment_link, sqlite_file


def reclaim_artifact_folders() -> None:
    """Change the owner of root's folders inside the user's own, and of no file."""
    link = environment_link()
    if os.getuid() == 0 or not (database := sqlite_file(link["tracking_uri"])):
        return
    find = ["find", "/made", "-type", "d", "-uid", "0"]
    change = ["-exec", "chown", f"{os.getuid()}:{os.getgid()}", "{}", "+"]
    for folder in artifact_folders(database, link):
        for made in filter(_is_roots_in_ours, (folder.parent, folder, *folder.glob("*"))):
            docker = ["docker", "run", "--rm", "--network=none", f"--volume={made}:/made", IMAGE]
            with suppress(OSError):  # the run then says what it cannot write to
                subprocess.run([*docker, *find, *change], capture_output=True)


def _is_roots_in_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_dir():
        return False
    return (path.stat().st_uid, path.parent.stat().st_uid) == (0, os.getuid())
