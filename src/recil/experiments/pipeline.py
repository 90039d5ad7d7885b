"""Runs an experiment: for each task, train a method, evaluate it, export it and record it."""

import math
from pathlib import Path
from typing import Any, Self

import torch

from recil import metric
from recil.config.presets import BUILT_IN_METHODS
from recil.config.settings import ExperimentSettings
from recil.data.inputs import Inputs
from recil.experiments.diagnosis import diagnose, graph_flags, phase_records
from recil.experiments.flop_count import total_flops
from recil.experiments.forecast import forecast_tasks
from recil.experiments.learner import learner_for
from recil.experiments.pace import Pace, measure_pace
from recil.experiments.resumability import require_resumable
from recil.experiments.sharing import SharedTraining, share_initial_weights
from recil.host import Gpu
from recil.inference.assessment import assess
from recil.learning.task import Task
from recil.logs import Progress, log, reporting_progress
from recil.publishing.publisher import link_for_new_run
from recil.recording.conditions import describe_environment
from recil.recording.energy_of_use import measure_inference
from recil.recording.job import metered_job
from recil.recording.new_run import InitialWeights, new_run
from recil.recording.recorder import Recorder, recording
from recil.recording.task_files import LearnedTask, save_evidence
from recil.reports.task_messages import log_start
from recil.runs.folder import Run, require_unused
from recil.runs.forecast import Stopwatch, TaskForecast
from recil.runs.results import TaskHook
from recil.training.checkpoint import as_safetensors
from recil.training.device import choose_device, gpu_of, uses_tf32
from recil.training.engine import has_bf16
from recil.training.execute import planned_images
from recil.training.loop import train
from recil.training.method_lookup import source_sha256
from recil.training.setup import ExperimentSetup, set_up, stored_setup


def run_experiment(
    settings: ExperimentSettings,
    on_task: TaskHook | None = None,
    publishes: bool = True,
    shared_folder: Path | None = None,
) -> Run:
    """Learn all tasks of a new experiment, and return its run.

    Args:
        settings: The experiment's settings.
        on_task: Called with each task's record, once that is saved.
        publishes: Whether the run goes to MLflow.
        shared_folder: Runs that have the same one train an identical first task only once, and
            export a frozen backbone and run it over the validation photos only once.
    """
    gpu = gpu_of(choose_device(settings.device))
    with metered_job(settings, gpu, f"a run of {settings.experiment}") as job:
        if settings.out:
            require_unused(settings.out)
        pipeline = ExperimentPipeline.for_new_run(settings, shared_folder)
        link = link_for_new_run() if publishes else None
        job.start_gpu()
        pipeline.rehearse()
        inputs = pipeline.inputs
        environment = pipeline.environment()
        with new_run("experiment", inputs, _initial_weights(inputs), environment, link) as run:
            if shared_folder:
                share_initial_weights(run, shared_folder)
            log_start(run, pipeline.computing)
            with recording(run, job) as recorder:
                pipeline.learn_remaining_tasks(recorder, on_task)
            return Run.open(run.folder)


class ExperimentPipeline:
    """Takes a method through the tasks of `inputs`, from where its run has stopped."""

    def __init__(self, inputs: ExperimentSetup, shared_folder: Path | None = None) -> None:
        settings = inputs.settings
        self.inputs = inputs
        self.gpu: Gpu | None = gpu_of(inputs.device)
        self.computing = f"{inputs.device}, {settings.engine} engine, {settings.precision}"
        self._learner = learner_for(inputs, shared_folder)
        self._shared_folder = shared_folder
        self._pace: Pace | None = None
        if settings.precision == "bf16" and not has_bf16(inputs.device):
            log.warning(
                f"the run is in bf16, which {inputs.device} only emulates: use --precision fp32"
            )

    @classmethod
    def for_new_run(cls, settings: ExperimentSettings, shared_folder: Path | None = None) -> Self:
        """Check the settings and the photos, load the backbone, and decode the photos."""
        return cls(set_up(settings, choose_device(settings.device)), shared_folder)

    @classmethod
    def for_stored_run(cls, run: Run, inputs: Inputs) -> Self:
        device = choose_device(inputs.settings.device)
        return cls(stored_setup(run.initial_weights_file, inputs, device))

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
        setup = self.inputs
        learner = self._learner
        run = recorder.run
        number = recorder.task_number
        task = setup.task(number, setup.is_joint(number, run.results.last_accuracy))

        learner.load(run, number, task)
        stage = progress.stage(*self._plan_progress(number, task, progress))
        progress.describe("preparing")
        flop_costs = learner.prepare(run, task)
        keeps_all_old_data = learner.keeps_all_old_data(task)
        shared = self._shared_training(recorder)
        train_phase = shared or train
        with stage:
            with recorder.task() as window:
                work = learner.train(number, task, progress, train_phase)
            progress.describe("evaluation")
            candidate = learner.evaluate(number, task)
        if shared:
            shared.store()
            window.shared = shared.taken_over

        progress.describe("export")
        assessment = assess(candidate, setup, run, number, task.is_joint)
        result = assessment.result
        result.metrics[metric.FLOPS_TRAIN] = total_flops(flop_costs, work)
        result.metrics[metric.MEMORY_EXEMPLARS] = len(learner.method.exemplar_ids)
        result.metrics[metric.MEMORY_TOTAL_MB] = learner.memory_mb(task)
        if result.metrics[metric.MEMORY_TOTAL_MB] > (setup.settings.memory_mb or math.inf):
            result.flags.append("the method holds more than --memory-mb")
        result.metrics[metric.MODEL_PARAMS] = learner.parameter_count
        result.keeps_all_old_data = keeps_all_old_data
        result.phases = phase_records(work)
        result.flags += graph_flags(result.phases)
        scored_photos = len(assessment.validation_answers)
        result.diagnosis = diagnose(result.metrics, result.phases, scored_photos, setup.settings)

        learner.checkpoint(task).save(run.checkpoint_file(number))
        save_evidence(run, number, setup, assessment)
        return LearnedTask(window, assessment)

    def finish(self, recorder: Recorder) -> None:
        """Store what the run's next job would compute again, and meter the final model."""
        self._learner.store_caches()
        measure_inference(recorder, self.inputs)

    def rehearse(self) -> None:
        """Take a few training steps, so that a fault shows at once and progress has a pace."""
        if self.inputs.settings.method not in BUILT_IN_METHODS:
            require_resumable(self.inputs)
        if self._learner.takes_gradient_steps:
            log.info("Timing a few training steps")
            self._pace = measure_pace(self.inputs)

    def forecast(self, first: int, stopwatch: Stopwatch) -> list[TaskForecast]:
        """Time a few real steps, and forecast the tasks from number `first` on."""
        setup = self.inputs
        pace = measure_pace(setup, stopwatch, first)
        last_joint = max(number for number in range(first + 1) if setup.is_joint(number))
        method = setup.new_method()
        return forecast_tasks(setup, pace, method, first, setup.task(first), first - last_joint)

    def environment(self) -> dict[str, Any]:
        """Return the facts about the machine and the libraries that may affect the results."""
        device = self.inputs.device
        libraries = {
            "method_sha256": source_sha256(self.inputs.method_type),
            "torch": str(torch.__version__),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "threads": torch.get_num_threads(),
            "tf32": uses_tf32(device),
        }
        return describe_environment(libraries, self.gpu)

    def _shared_training(self, recorder: Recorder) -> SharedTraining | None:
        if self._shared_folder is None or recorder.task_number > 0:
            return None
        return SharedTraining(self._shared_folder, recorder.run.results, recorder.metering)

    def _plan_progress(
        self, number: int, task: Task, progress: Progress
    ) -> tuple[float, int, float]:
        """Renew the progress bar's title and total.

        Returns:
            The weight of the task's training, its number of images, and the weight of the rest.
        """
        setup = self.inputs
        method = self._learner.method
        task_count = len(setup.catalog.increments)
        images = planned_images(method, task, setup.training)
        progress.title = f"Task {number} of 0–{task_count - 1}"
        if self._pace is None:  # each task then counts the same
            progress.total = progress.done + task_count - number
            return 0.9, images, 0.1
        # Forecast at each task, since a `below:N` rule can add a joint update at any time.
        depth = len(self._learner.increments)
        ahead = forecast_tasks(setup, self._pace, method, number, task, depth)
        progress.total = progress.done + sum(later.train_s + later.overhead_s for later in ahead)
        return ahead[0].train_s, images, ahead[0].overhead_s


def _initial_weights(setup: ExperimentSetup) -> InitialWeights:
    backbone = setup.initial_backbone
    content = as_safetensors(backbone.state_dict(), backbone.description)
    return InitialWeights(content, backbone.licence)
