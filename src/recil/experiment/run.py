"""Starts a new run: names it, stores its settings, split and backbone, and learns its tasks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recil.config.paths import method_name
from recil.config.settings import Settings
from recil.data.layout import as_text
from recil.data.pixel_cap import using_pixels
from recil.experiment.conditions import describe_environment
from recil.experiment.inputs import Inputs
from recil.experiment.job import metered_job
from recil.experiment.learner import Learner, learner_type
from recil.experiment.task_loop import working_on
from recil.runs.claim import claimed, require_unused
from recil.runs.folder import SPLIT, Run
from recil.runs.naming import default_folder, unique_name
from recil.runs.results import Results, TaskHook
from recil.runs.split_file import save_split
from recil.runs.tracking.link import Link
from recil.runs.tracking.publisher import new_link
from recil.support.errors import explaining_memory
from recil.support.host import Gpu
from recil.support.logs import log
from recil.support.units import counted

_NOT_FOR_PRODUCTS = r"(?i)\bnc|non-?commercial|research|^apple-amlr"


@using_pixels()
@explaining_memory()
def run_experiment(
    settings: Settings,
    publishes: bool = True,
    on_task: TaskHook | None = None,
    shared: Path | None = None,
) -> Run:
    """Run all tasks. Runs with one `shared` folder train an identical first task only once."""
    kind = learner_type(settings)
    with metered_job(
        settings.meter, kind.gpu_for(settings), f"a run of {settings.experiment}"
    ) as job:
        if settings.out:
            require_unused(settings.out)
        learner = kind.for_new_run(settings)
        link = new_link() if publishes else None
        job.start_gpu(settings)
        learner.rehearse()
        with _created_run(learner, job.gpu, link) as run:
            tasks = counted(len(run.results.increments), "task")
            log.info(f"Run {run.results.title}: {tasks} on {learner.computing}")
            if settings.effort != "high":  # its best run is moved afterwards
                log.info(f"Its folder: {run.folder}")
            with working_on(run, learner, job, on_task) as loop:
                if shared:
                    loop.share_first_task(shared)
                loop.learn_the_rest()
            return Run.open(run.folder)


@contextmanager
def _created_run(learner: Learner, gpu: Gpu | None, link: Link | None) -> Iterator[Run]:
    """Create a new run's folder and yield the run. The folder is locked during the block."""
    inputs = learner.inputs
    name = _name(inputs)
    folder = inputs.settings.out or default_folder(name)
    warnings = inputs.catalog.warnings + (inputs.test.warnings if inputs.test else [])
    licence = learner.backbone_licence()
    if re.search(_NOT_FOR_PRODUCTS, licence or ""):
        log.warning(
            f"the weights of {inputs.settings.backbone} are tagged {licence}, which may forbid "
            "their use in a business. Read the licence, or choose another --backbone."
        )
    results = Results(
        name=name,
        settings=inputs.settings.model_dump(mode="json"),
        environment=describe_environment(learner, gpu),
        synthetic_data=inputs.catalog.source.synthetic,
        increments=inputs.catalog.increments,
        backbone_licence=licence,
        mlflow=link,
        data_warnings=list(map(as_text, warnings)),
    )
    with claimed(folder):
        require_unused(folder)  # another run may have taken it since the first check
        save_split(inputs.catalog, folder / SPLIT)
        learner.store_backbone(run := Run(folder, results))
        run.save()  # last, so that a folder with a `results.json` can always be resumed
        yield run


def _name(inputs: Inputs) -> str:
    """Return a run name with the most distinctive parts first, since MLflow truncates names."""
    settings = inputs.settings
    folder = as_text(settings.out.name) if settings.out else ""
    # The folders of a study's runs are named after the method or the context already.
    is_own_word = method_name(settings.method) not in folder and folder != settings.train_context
    return unique_name(
        method_name(settings.method),
        f"s{settings.seed}",
        settings.context or settings.train_context,
        folder if is_own_word else None,
        settings.experiment + (f".{settings.sequence}" if settings.sequence else ""),
        inputs.catalog.source.name,
    )
