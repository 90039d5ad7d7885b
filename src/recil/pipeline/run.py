"""One run, from its settings to its published results."""

from typing import TYPE_CHECKING

from recil.config.settings import Settings
from recil.data.image_set import decode_catalog
from recil.energy.power_log import PowerLog
from recil.figures.curves import plot_curves
from recil.figures.power import plot_power
from recil.models.normalise import Normalise
from recil.pipeline.metering import metering, opened_meter
from recil.pipeline.new_run import create_run
from recil.pipeline.rehearsal import rehearse
from recil.pipeline.setup import Setup, set_up
from recil.pipeline.task_loop import TaskLoop
from recil.runs.folder import CURVES_PLOT, POWER_LOG, POWER_PLOT, Run
from recil.terminal.console import progress_bar, say, warn
from recil.terminal.report import print_closing
from recil.tracking.optional import connect_if_installed
from recil.training.device import choose_device
from recil.training.feed import Feed

if TYPE_CHECKING:
    from recil.tracking.publisher import Publisher
    from recil.tracking.store import Store


def run_experiment(settings: Settings) -> Run:
    device = choose_device(settings.device)
    with opened_meter(settings.meter, device) as meter:
        setup = set_up(settings, device)
        store = connect_if_installed(warn)
        train, val = _decode(setup)
        _try_out(setup, train)
        run = create_run(setup)
        say(f"Run {run.results.title}: {len(run.results.increments)} tasks on {setup.device}")
        publisher = store and _start_publishing(store, run)
        try:
            with metering(meter, settings, setup.device, run.folder / POWER_LOG) as windows:
                loop = TaskLoop(setup, run, train, val, windows)
                loop.run_all(publisher.publish if publisher else lambda: None)
            run.results.status = "finished"
        except BaseException as error:
            run.results.status = "failed" if isinstance(error, Exception) else "interrupted"
            raise
        finally:
            run.save()
            _plot(run)
            if publisher:
                publisher.close()
            print_closing(run)
    return run


def _decode(setup: Setup) -> tuple[Feed, Feed]:
    catalog, backbone = setup.catalog, setup.initial_backbone
    with progress_bar("Decoding photos", len(catalog.train) + len(catalog.val)) as bar:
        train, val = decode_catalog(catalog, setup.settings.image_size, bar.advance)
    normalise = Normalise(backbone.mean, backbone.std)
    return Feed(train, normalise, setup.device), Feed(val, normalise, setup.device)


def _try_out(setup: Setup, train: Feed) -> None:
    """A step of the first two tasks, so that a faulty method fails now rather than hours in."""
    method = setup.new_method()
    for number in range(min(2, len(setup.catalog.increments))):
        task = setup.task(number)
        method = setup.new_method() if task.is_joint else method
        rehearse(method, task, train)
        method.grow(task)


def _start_publishing(store: "Store", run: Run) -> "Publisher":
    from recil.tracking.publisher import Publisher

    publisher = Publisher(store, run, warn)
    run.results.mlflow = {"tracking_uri": store.uri, "run_id": publisher.run_id}
    run.save()
    return publisher


def _plot(run: Run) -> None:
    if not run.results.tasks:
        return
    plot_curves(run.results, run.folder / CURVES_PLOT)
    origin = run.results.tasks[-1].energy
    if origin and (log := PowerLog.read(run.folder / POWER_LOG)).times_s:
        plot_power(run.results, origin, log, run.folder / POWER_PLOT)
