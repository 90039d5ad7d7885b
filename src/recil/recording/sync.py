"""Publishes the parts of a stopped run that MLflow does not have yet."""

from pathlib import Path

from recil.data.pixel_cap import using_pixels
from recil.errors import InputError, missing_package_error
from recil.logs import result_log
from recil.recording.bookkeeping import renew_plots, reopened
from recil.runs.folder import Run
from recil.runs.link import anchored, link_for_stored_run, mlflow_is_installed, without_password
from recil.runs.versions import repair_model, require_checkpoint, require_model
from recil.units import counted


@using_pixels()
def sync_run(folder: Path, tracking_uri: str | None) -> Run:
    """Publish a run to its own store, or to `tracking_uri` from now on."""
    if not mlflow_is_installed():
        raise missing_package_error("mlflow")
    # These two load MLflow.
    from recil.publishing.upload import upload
    from recil.runs.tracking.store import Store

    with reopened(folder) as run:
        repair_model(run)
        renew_plots(run)  # a station draws none
        link = link_for_stored_run(run.results.mlflow)
        if tracking_uri:
            if without_password(tracking_uri) != tracking_uri:
                raise InputError(
                    "--tracking-uri is stored with the run, so it cannot hold a password.",
                    "Leave the password out there, and put the whole URI in MLFLOW_TRACKING_URI.",
                )
            if anchored(tracking_uri) != link["tracking_uri"]:  # ids differ between stores
                link = {**link_for_stored_run(None), "tracking_uri": anchored(tracking_uri)}
        uploaded = upload(Store(link), run)
        run.results.mlflow = uploaded.link
        run.results.id = uploaded.id
        run.save()
        if not run.results.is_tracked:  # recil cannot make its files again, and does not need them
            require_checkpoint(run)
            require_model(run)
    sent = [counted(uploaded.tasks, "task")] if uploaded.tasks else []
    if uploaded.artifacts:
        sent.append("the artifacts")
    outcome = f"Published {' and '.join(sent)} to" if sent else "Nothing is missing from"
    result_log.info(f"{outcome} MLflow run {uploaded.link['run_id']} in {link['tracking_uri']}")
    return run
