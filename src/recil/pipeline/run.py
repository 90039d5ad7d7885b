"""One run, from its settings to its published results."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from recil.config.settings import Settings
from recil.data.image_set import decode_catalog
from recil.energy.power_log import PowerLog
from recil.figures.curves import plot_curves
from recil.figures.power import plot_power
from recil.models.normalise import Normalise
from recil.pipeline.metering import metering, opened_meter
from recil.pipeline.new_run import create_run
from recil.pipeline.setup import Setup, set_up
from recil.pipeline.task_loop import TaskLoop
from recil.runs.folder import CURVES_PLOT, POWER_LOG, POWER_PLOT, Run
from recil.terminal.console import progress_bar, say, warn
from recil.terminal.report import print_closing
from recil.training.feed import Feed

if TYPE_CHECKING:
    from recil.tracking.publisher import Publisher
    from recil.tracking.store import Store


def run_experiment(settings: Settings) -> Run:
    setup = set_up(settings)
    with opened_meter(settings.meter, setup.device) as meter:
        store = _connect_to_mlflow()
        train, val = _decode(setup)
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


def _connect_to_mlflow() -> "Store | None":
    if find_spec("mlflow") is None:
        warn("MLflow is not installed, so the results go to the run folder only")
        return None
    from recil.tracking.store import connect

    return connect()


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
