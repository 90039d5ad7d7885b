"""Learns a classifier: embed the photos, fit the discriminant, cross-validate, export, record.

The model is a function of today's photos, and keeps no history. A photo that has been deleted,
replaced or moved is simply not among the sums.
"""

from importlib import metadata
from typing import Any, Self

from threadpoolctl import threadpool_limits

from recil.classifier.backbone_graph import BackboneGraphs
from recil.classifier.features import part_widths_of
from recil.classifier.forecast import forecast_classifier, require_memory
from recil.classifier.learner import ClassifierLearner, given_method_settings
from recil.classifier.recipe import recipe_for
from recil.config.settings import ClassifierSettings
from recil.data.inputs import Inputs, decode_inputs, list_photos, warn_unless_pretrained
from recil.host import Gpu, usable_cores
from recil.inference.assessment import assess
from recil.logs import Progress, log, reporting_progress
from recil.publishing.publisher import link_for_new_run
from recil.recording.conditions import describe_environment
from recil.recording.energy_of_use import measure_inference
from recil.recording.job import metered_job
from recil.recording.new_run import InitialWeights, new_run
from recil.recording.recorder import Recorder, recording
from recil.recording.task_files import LearnedTask, save_evidence
from recil.reports.task_messages import log_start
from recil.runs.error_threshold import USUAL_ERROR_LIMITS
from recil.runs.folder import Run, require_unused
from recil.runs.forecast import Stopwatch, TaskForecast
from recil.runs.results import TaskHook


def learn_classifier(
    settings: ClassifierSettings, on_task: TaskHook | None = None, publishes: bool = True
) -> Run:
    """Learn a new classifier, and return its run.

    Args:
        settings: The classifier's settings.
        on_task: Called with each task's record, once that is saved.
        publishes: Whether the run goes to MLflow.
    """
    with metered_job(settings, None, f"a run of {settings.experiment}") as job:
        if settings.out:
            require_unused(settings.out)
        pipeline = ClassifierPipeline.for_new_run(settings)
        link = link_for_new_run() if publishes else None
        inputs = pipeline.inputs
        environment = pipeline.environment()
        with new_run("classifier", inputs, pipeline.initial_weights(), environment, link) as run:
            log_start(run, pipeline.computing)
            with recording(run, job) as recorder:
                pipeline.learn_remaining_tasks(recorder, on_task)
            return Run.open(run.folder)


class ClassifierPipeline:
    """Fits the classifier for the tasks of `inputs`, from where its run has stopped.

    `learn` has one task, and each update adds one. In a study it has the study's tasks.
    """

    gpu: Gpu | None = None
    computing = "cpu, ONNX Runtime"

    def __init__(self, inputs: Inputs, graphs: BackboneGraphs, stored_run: Run | None) -> None:
        self.inputs = inputs
        self._graphs = graphs
        self._learner = ClassifierLearner(inputs, graphs, stored_run)

    @classmethod
    def for_new_run(cls, settings: ClassifierSettings) -> Self:
        """Check the settings and the photos, load the backbone, and decode the photos."""
        if settings.device.startswith("cuda"):
            log.warning("layer-lda runs on the CPU, unless you give --validation split")
        settings = settings.model_copy(update={"method_settings": given_method_settings(settings)})
        settings, catalog = list_photos(settings)
        warn_unless_pretrained(settings)
        graphs = BackboneGraphs(settings)
        recipe = recipe_for(settings)
        # A backbone or a size that cannot work is refused before any decoding.
        require_memory(catalog, recipe, part_widths_of(graphs.load(recipe)))
        return cls(decode_inputs(settings, catalog), graphs, None)

    @classmethod
    def for_stored_run(cls, run: Run, inputs: Inputs) -> Self:
        return cls(inputs, BackboneGraphs(inputs.settings, run), run)

    def learn_remaining_tasks(self, recorder: Recorder, on_task: TaskHook | None) -> None:
        with reporting_progress("Starting", 1) as progress:
            while not recorder.run.results.is_complete:
                learned = self.learn_task(recorder, progress)
                record = recorder.commit(learned.window, learned.assessment.result)
                if on_task:
                    on_task(record)
        self.finish(recorder)

    def learn_task(self, recorder: Recorder, progress: Progress) -> LearnedTask:
        """Learn the run's next task and write its files. The caller commits it."""
        inputs = self.inputs
        learner = self._learner
        run = recorder.run
        number = recorder.task_number
        is_joint = inputs.is_joint(number, run.results.last_accuracy)
        task_count = len(inputs.catalog.increments)
        progress.title = f"Task {number} of 0–{task_count - 1}"
        progress.total = progress.done + task_count - number

        # The matrices are small, so further threads would mostly spin.
        with threadpool_limits(1, "blas"):
            task = learner.prepare(run, number, is_joint)
            with progress.stage(0.9, task.backbone_passes, 0.1):
                with recorder.task() as window:
                    learner.embed(task, progress)
                    examples = learner.fit(task)
                progress.describe("evaluation")
                costs = learner.costs(examples)
                model = learner.validate(run, task, examples)
            deployed_answers = learner.deployed_answers(run, task, model)

        assessment = assess(
            model.candidate,
            inputs,
            run,
            number,
            is_joint,
            USUAL_ERROR_LIMITS,
            model.misfiles.accuracy_by_class,
        )
        result = assessment.result
        result.metrics |= costs
        result.recipe = learner.recipe.model_dump()
        result.misfiled = model.misfiles.photos

        learner.save(run, task, model)
        save_evidence(run, number, inputs, assessment)
        return LearnedTask(window, assessment, deployed_answers)

    def finish(self, recorder: Recorder) -> None:
        """Free the backbone, and meter the final model."""
        self._learner.close()
        measure_inference(recorder, self.inputs)

    def rehearse(self) -> None:
        """Do nothing: the classifier has no training step that could fail late."""

    def forecast(self, first: int, stopwatch: Stopwatch) -> list[TaskForecast]:
        """Time a few passes and one solve, and forecast the tasks from number `first` on."""
        inputs = self.inputs
        learner = self._learner
        learner.load(inputs.is_joint(first), inputs.catalog.train)
        return forecast_classifier(inputs, learner.embedder, first, stopwatch)

    def environment(self) -> dict[str, Any]:
        """Return the facts about the machine and the libraries that may affect the results."""
        libraries = {
            "onnxruntime": metadata.version("onnxruntime"),
            "device": "cpu",
            "threads": usable_cores(),
        }
        return describe_environment(libraries, gpu=None)

    def initial_weights(self) -> InitialWeights:
        return InitialWeights(self._graphs.weights, self._graphs.licence)
