"""Keeps a run's folder whole: when its record changes, when it stops, and after a kill."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from recil.energy.integration import integrate
from recil.energy.metering import energy_metrics
from recil.energy.power_log import PowerLog, last_attempt_s
from recil.errors import InputError, can_plot, reason_for, writing_to
from recil.logs import log
from recil.publishing.publisher import Publisher, is_published
from recil.publishing.study import restore_link
from recil.reports.photo_lists import write_photo_lists
from recil.runs.folder import POWER_LOG, SPARE_RESULTS, Run, claimed
from recil.runs.migration import needs_migration
from recil.runs.results import Attempt, LostWork, Status
from recil.runs.versions import align_files_with_results, open_claimed, save_results


@contextmanager
def reopened(folder: Path) -> Iterator[Run]:
    """Lock a run's folder, repair what a crash left behind, and yield the run.

    If the lock is free but the status is still `running`, the run's process was killed.
    """
    if not (folder / SPARE_RESULTS).exists():
        Run.open(folder)  # refuses a folder that holds no run, before claiming would create it
    with claimed(folder):
        run = open_claimed(folder)
        if run.results.status == "running":
            record_stop(run, "interrupted", stopped_s=None)
        yield run


def in_current_format(run: Run) -> Run:
    """Return the run with its folder migrated, or as it is if the folder cannot be claimed."""
    if needs_migration(run.folder):
        with suppress(InputError), reopened(run.folder) as migrated:
            return migrated
    return run


def save_and_deploy(run: Run) -> None:
    """Save the record, deploy the model that it names, and renew the lists of photos."""
    save_results(run)
    with writing_to(run.folder):
        write_photo_lists(run)


def publish(run: Run) -> None:
    """Bring MLflow up to date with a run that is not being recorded."""
    restore_link(run)
    if not is_published(run):  # asking MLflow would take seconds
        Publisher().close(run)


def record_stop(run: Run, status: Status, stopped_s: float | None) -> None:
    """Save the run's final status, any lost work and the plots.

    `stopped_s` is the Unix time of the stop. If it is None, the time is read from the power log.
    """
    results = run.results
    record_lost_attempt(run, stopped_s)
    results.status = "finished" if results.is_complete else status
    align_files_with_results(run)
    try:
        renew_plots(run)  # before saving, so that a run marked as stopped has its plots
    finally:
        run.save()


def record_lost_attempt(run: Run, stopped_s: float | None) -> None:
    """Turn the task that has started but not finished, if there is one, into lost work."""
    results = run.results
    if attempt := results.attempt:
        power_log = PowerLog.read(run.folder / POWER_LOG)
        if stopped_s is None and attempt.energy:
            stopped_s = last_attempt_s(run.folder / POWER_LOG)
        # The meter is read as a task starts, so a kill before that reading lost no work.
        if stopped_s is None or stopped_s > attempt.started.timestamp():
            results.lost_work.append(_lost_work(attempt, stopped_s, power_log))
    results.attempt = None


def renew_plots(run: Run) -> None:
    if not can_plot():
        return
    from recil.reports.plots import plot_run  # matplotlib is slow to import

    try:
        plot_run(run, PowerLog.read(run.folder / POWER_LOG))
    except OSError as error:
        log.warning(f"the plots could not be written: {reason_for(error)}")


def _lost_work(attempt: Attempt, stopped_s: float | None, power_log: PowerLog) -> LostWork:
    started_s = attempt.started.timestamp()
    seconds = None if stopped_s is None else stopped_s - started_s
    metrics: dict[str, float] = {}
    if attempt.energy and seconds:
        by_counter = attempt.energy.exact_counter
        integral = integrate(power_log, started_s, started_s + seconds, by_counter)
        metrics, _ = energy_metrics(integral, seconds, attempt.energy.baseline_w)
    return LostWork(**dict(attempt), seconds=seconds, metrics=metrics)
