"""One run, from its settings to its published results."""

from collections.abc import Sequence
from contextlib import suppress

from recil.config.settings import Settings
from recil.energy import clock
from recil.energy.meter import Meter
from recil.errors import RecilError
from recil.pipeline.inference import measure_inference
from recil.pipeline.metering import metering, opened_meter
from recil.pipeline.new_run import created_run
from recil.pipeline.pace import Pace, measure_pace
from recil.pipeline.setup import Setup, set_up
from recil.pipeline.stopping import record_stop
from recil.pipeline.task_loop import Amend, TaskLoop
from recil.runs.folder import POWER_LOG, Run
from recil.runs.results import Status, status_after
from recil.terminal.console import say, warn
from recil.terminal.report import print_closing
from recil.tracking.publisher import Publisher, new_link
from recil.training.device import choose_device
from recil.units import counted


def run_experiment(settings: Settings, publishes: bool = True) -> Run:
    device = choose_device(settings.device)
    with opened_meter(settings.meter, device, f"a run of {settings.experiment}") as meter:
        setup = set_up(settings, device)
        link = new_link(warn) if publishes else None
        pace = measure_pace(setup)  # with real steps, so a faulty method fails now, not hours in
        with created_run(setup, link) as run:
            tasks = counted(len(run.results.increments), "task")
            say(f"Run {run.results.title}: {tasks} on {setup.computing}")
            say(f"Its folder: {run.folder}")
            return carry_out(run, setup, meter, pace)


def carry_out(
    run: Run,
    setup: Setup,
    meter: Meter | None,
    pace: Pace,
    flags: Sequence[str] = (),
    amend: Amend | None = None,
) -> Run:
    """Learn the tasks that are left of a claimed run, and record how it ends."""
    publisher = Publisher(warn)
    try:
        publisher.publish(run)
        run.save()  # with MLflow's id
        loop = TaskLoop(setup, run, flags, amend)
        with metering(meter, setup.settings, setup.device, run.folder / POWER_LOG) as windows:
            loop.run_all(windows, pace, publisher.publish)
            measure_inference(setup, run, windows)
    except BaseException as error:
        with suppress(RecilError):  # such as the same full disk, which must not hide the cause
            _end(run, status_after(error), publisher)
        raise
    return _end(run, "finished", publisher)


def _end(run: Run, status: Status, publisher: Publisher) -> Run:
    run = Run.open(run.folder)  # an interruption may have left the one in memory half changed
    record_stop(run, status, clock.now_s())
    publisher.close(run)
    run.save()  # with MLflow's id, if that has come only now
    print_closing(run)
    return run
