"""Carries out one run, from its settings to its published results."""

from collections.abc import Sequence
from contextlib import suppress

from recil.config.settings import Settings
from recil.data.pixel_cap import using_pixels
from recil.energy import clock
from recil.experiment.energy_of_use import measure_inference
from recil.experiment.forecast.pace import Pace, measure_pace
from recil.experiment.job import Job, metered_job
from recil.experiment.messages import warn_of_findings
from recil.experiment.metering import metering
from recil.experiment.new_run import created_run
from recil.experiment.setup import Setup, set_up
from recil.experiment.stopping import record_stop
from recil.experiment.task_loop import TaskLoop
from recil.runs.folder import POWER_LOG, Run
from recil.runs.results import Status, TaskHook, TaskRecord, status_after
from recil.runs.tracking.publisher import Publisher, new_link
from recil.support.errors import RecilError
from recil.support.logs import log
from recil.support.units import counted
from recil.training.device import choose_device, explaining_memory


@using_pixels()
@explaining_memory()
def run_experiment(
    settings: Settings, publishes: bool = True, on_task: TaskHook | None = None
) -> Run:
    device = choose_device(settings.device)
    with metered_job(settings.meter, device, f"a run of {settings.experiment}") as job:
        setup = set_up(settings, device)
        link = new_link() if publishes else None
        job.start_device(settings, device)
        # It takes real steps, so a faulty method fails at the start.
        pace = measure_pace(setup) if setup.takes_steps else None
        with created_run(setup, link) as run:
            tasks = counted(len(run.results.increments), "task")
            log.info(f"Run {run.results.title}: {tasks} on {setup.computing}")
            log.info(f"Its folder: {run.folder}")
            return carry_out(run, setup, job, pace, on_task)


def carry_out(
    run: Run,
    setup: Setup,
    job: Job,
    pace: Pace | None,
    on_task: TaskHook | None,
    flags: Sequence[str] = (),
    amend: TaskHook | None = None,
) -> Run:
    """Learn the remaining tasks of a run whose folder is locked, and record how the run ends.

    `flags` and `amend` are passed to `TaskLoop`.
    """
    publisher, first_task, origin = Publisher(), len(run.results.tasks), None

    def after_task(record: TaskRecord) -> None:
        publisher.publish(run)
        if on_task:
            on_task(record.model_copy(deep=True))

    def end(status: Status) -> Run:
        ended = Run.open(run.folder)  # an interruption may have left `run` half updated
        record_stop(ended, status, clock.now_s())
        publisher.close(ended)
        ended.results.jobs.append(job.record(ended.results, first_task, origin))
        ended.save()  # also stores MLflow's run id, which may have come only with the last upload
        publisher.add_to_closed(ended)
        warn_of_findings(ended)
        return ended

    try:
        publisher.publish(run)
        run.save()  # to store MLflow's run id
        loop = TaskLoop(setup, run, flags, amend)
        with metering(
            job.recorder, setup.settings, setup.device, run.folder / POWER_LOG, job.baseline
        ) as windows:
            origin = windows.origin
            loop.run_all(windows, pace, after_task)
            measure_inference(setup, run, windows)
    except BaseException as error:
        with suppress(RecilError):  # a second error, as from a full disk, must not hide the first
            end(status_after(error))
        raise
    return end("finished")
