"""Reads the `docker run` line of `mlflow run`. MLproject says how the line gets here.

MLflow's own line mounts no data, passes no GPU, runs as root, and breaks on a space in a path.
"""

import shlex

from recil.container.engine import DockerLine
from recil.errors import InputError
from recil.host import PLAIN_VARIABLE

# The first and last characters of MLproject's `volumes` entry.
_ENTRY_START, _ENTRY_END = " -v /unused 2>/dev/null ", '"$BASH_EXECUTION_STRING" # '


def parse_line(line: str) -> DockerLine:
    before, _, rest = line.partition(_ENTRY_START)
    words = shlex.split(rest.partition(_ENTRY_END)[2])
    variables = []
    while words[:1] == ["-e"]:
        variables += words[:2]
        del words[:2]
    if not words:
        raise InputError(
            "This MLflow starts containers in a way that recil does not know.",
            "Add --backend recil to the command.",
        )
    docker_run, *volumes = before.split(" -v ")
    # The store's single file gives way to its folder, and its URI to the host's.
    volumes = [volume for volume in volumes if not volume.endswith(":/mlflow/tmp/mlruns")]
    dropped = ("MLFLOW_TRACKING_URI=", f"{PLAIN_VARIABLE}=")
    kept = [f"--env={pair}" for pair in variables[1::2] if not pair.startswith(dropped)]
    return DockerLine(words[1:], [*shlex.split(docker_run), *kept], volumes, words[0])
