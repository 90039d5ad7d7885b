"""Opens a tracked run: its meter, its folder and its recorder.

Only a mistake in the settings raises an error. If the meter fails, the run goes on without it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging import INFO
from pathlib import PurePath

from recil.config.tracking import TrackSettings
from recil.energy.baseline import BusyMachineError, needs_measuring
from recil.errors import InputError
from recil.host import Gpu
from recil.logs import log
from recil.publishing.isolated import IsolatedPublisher
from recil.recording.conditions import describe_environment
from recil.recording.job import Job, metered_job
from recil.recording.recorder import Recorder, recording
from recil.runs.folder import Run, claimed, default_folder, require_unused, unique_name
from recil.runs.link import Link, mlflow_is_installed
from recil.runs.results import Results
from recil.tracker.surroundings import gpus_of, mlflow_link


@contextmanager
def tracked_run(settings: TrackSettings, is_command: bool) -> Iterator[Recorder]:
    """Create a run, yield its recorder once the baseline is known, and record how the block ends.

    `is_command` says that another process trains, which does not wait for recil.
    """
    if settings.out:
        require_unused(settings.out)
    gpu, gpu_names = gpus_of(settings.device)
    link, tracking_uri = mlflow_link()
    results = _new_results(settings, gpu, gpu_names, link)
    run = Run(settings.out or default_folder(results.name), results)

    with ExitStack() as stack:
        job, flags = _start_job(settings, gpu, stack)
        stack.enter_context(claimed(run.folder))
        require_unused(run.folder)  # another run may have taken it during the baseline
        publisher = IsolatedPublisher(tracking_uri, beside_training=is_command)
        stack.callback(publisher.stop)
        log.info(f"Tracking {results.title}. Its folder: {run.folder}")
        yield stack.enter_context(recording(run, job, flags, publisher))


def _new_results(
    settings: TrackSettings, gpu: Gpu | None, gpu_names: list[str], link: Link
) -> Results:
    seed = None if settings.seed is None else f"s{settings.seed}"
    data_name = PurePath(settings.data or "").name
    return Results(
        kind="tracked",
        name=unique_name(settings.method, seed, data_name),
        settings=settings.model_dump(mode="json"),
        environment=describe_environment({"device": " + ".join(gpu_names) or "cpu"}, gpu),
        synthetic_data=settings.data == "demo",
        increments=[],
        carbon=settings.carbon,
        mlflow=link if mlflow_is_installed() else None,
    )


def _start_job(settings: TrackSettings, gpu: Gpu | None, stack: ExitStack) -> tuple[Job, list[str]]:
    """Open the meter until `stack` closes, and take the baseline. Return flags for every task."""
    try:
        with ExitStack() as meter_stack:
            purpose = f"a tracked run of {settings.method}"
            job = meter_stack.enter_context(metered_job(settings, gpu, purpose))
            _take_baseline(job)
            stack.push(meter_stack.pop_all())
            return job, []
    except InputError as error:
        log.warning(f"the run goes on without energy figures. {error.cause} {error.remedy}")
        return Job(settings, None, gpu), [f"no energy figure: {error.cause.rstrip('.')}"]


def _take_baseline(job: Job) -> None:
    if job.meter and needs_measuring(job.meter, job.settings) and not log.isEnabledFor(INFO):
        # The wait would otherwise look like a hang.
        log.warning(
            f"recil measures the idle power for {job.settings.baseline_seconds:g} s, once a day. "
            "To skip that, give baseline_watts."
        )
    try:
        job.take_baseline()
    except BusyMachineError as error:
        log.warning(f"the run goes on with gross energy only. {error.cause} {error.remedy}")
