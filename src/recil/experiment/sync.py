"""Publishes what MLflow lacks of a run that is not running."""

from pathlib import Path

from recil.errors import InputError
from recil.pipeline.stopping import reopened
from recil.runs.folder import Run
from recil.terminal.console import say, warn
from recil.tracking.link import anchored, link_for_stored_run, mlflow_is_installed, without_password


def sync_run(folder: Path, tracking_uri: str | None) -> Run:
    if not mlflow_is_installed():
        raise InputError("MLflow is not installed.", "Run: pip install mlflow")
    from recil.tracking.store import Store
    from recil.tracking.upload import upload

    with reopened(folder) as run:
        link = link_for_stored_run(run.results.mlflow, warn)
        if tracking_uri:
            if without_password(tracking_uri) != tracking_uri:
                raise InputError(
                    "--tracking-uri is stored with the run, so it cannot hold a password.",
                    "Leave the password out there, and put the whole URI in MLFLOW_TRACKING_URI.",
                )
            if anchored(tracking_uri) != link["tracking_uri"]:  # an id means nothing in another
                link = {**link_for_stored_run(None), "tracking_uri": anchored(tracking_uri)}
        uploaded = upload(Store(link), run)
        run.results.mlflow = {**link, "run_id": uploaded.run_id}
        run.save()
    sent = [f"{uploaded.tasks} task{'s' * (uploaded.tasks != 1)}"] * bool(uploaded.tasks)
    sent += ["the artifacts"] * uploaded.artifacts
    where = f"MLflow run {uploaded.run_id} in {link['tracking_uri']}"
    say(
        f"Published {' and '.join(sent)} to {where}" if sent else f"Nothing is missing from {where}"
    )
    return run
