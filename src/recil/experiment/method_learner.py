"""The learner that carries out a method's plans in torch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch

from recil import metric
from recil.config.settings import Settings
from recil.data.framing import framing_of
from recil.data.pixel_store import decode_photos
from recil.data.survey import Survey
from recil.experiment.diagnosis import phase_records
from recil.experiment.extractors import Extractors
from recil.experiment.flop_count import count_task_flops, total_flops
from recil.experiment.forecast.forecast import Stopwatch, TaskForecast
from recil.experiment.forecast.pace import Pace, measure_pace
from recil.experiment.forecast.plans import forecast_tasks
from recil.experiment.inputs import Inputs
from recil.experiment.learner import Learner, Metered, TaskOutcome
from recil.experiment.metering import Metering
from recil.experiment.method_lookup import find_method, source_sha256
from recil.experiment.method_scorer import MethodScorer
from recil.experiment.precision import Precision, as_in_joint_task, in_fp32, in_int8, in_the_better
from recil.experiment.scored_photos import PhotoSets, photo_sets
from recil.experiment.setup import Setup, seed_task, set_up, stored_setup
from recil.experiment.sharing import SharedTraining
from recil.experiment.stored_run import rows_of_lost_exemplars
from recil.learning.frozen_method import FrozenBackboneMethod
from recil.learning.method import Method
from recil.learning.task import Task
from recil.models.backbone import Backbone
from recil.models.graph import Graph
from recil.models.heads import RandomFeatureHead
from recil.models.int8_layer import Int8Layer
from recil.runs.cache import RunCache
from recil.runs.checkpoint import Checkpoint, save_tensors
from recil.runs.folder import INITIAL_WEIGHTS, Run
from recil.support.host import Gpu
from recil.support.logs import log
from recil.support.progress import Progress
from recil.training.device import choose_device, gpu_of
from recil.training.engine import has_bf16
from recil.training.execute import fit_head, learn_task, phases_of, planned_images, refill
from recil.training.frozen_cache import FrozenCache
from recil.training.loader import ImageLoader
from recil.training.loop import train


class MethodLearner(Learner):
    inputs: Setup

    def __init__(self, setup: Setup) -> None:
        self.inputs, settings = setup, setup.settings
        self.computing = f"{setup.device}, {settings.engine} engine, {settings.precision}"
        self._pace: Pace | None = None
        self._sets: PhotoSets | None = None
        self._extractors: Extractors | None = None
        self._shared: SharedTraining | None = None
        if settings.precision == "bf16" and not has_bf16(setup.device):
            log.warning(
                f"the run is in bf16, which {setup.device} only emulates: use --precision fp32"
            )

    @staticmethod
    def gpu_for(settings: Settings) -> Gpu | None:
        return gpu_of(choose_device(settings.device))

    @staticmethod
    def always_joint(settings: Settings) -> bool:
        return find_method(settings.method).always_joint

    @staticmethod
    def fits_head(settings: Settings) -> bool:
        return issubclass(find_method(settings.method), FrozenBackboneMethod)

    @staticmethod
    def stored_rows(run: Run, survey: Survey, inputs: Inputs) -> dict[str, int]:
        catalog, settings = inputs.catalog, inputs.settings
        decode_photos(catalog.source, survey.here(catalog.photos), framing_of(settings))
        if not inputs.revision:
            return {}
        return rows_of_lost_exemplars(run, survey.known, settings, survey.stored)

    @classmethod
    def for_new_run(cls, settings: Settings) -> Self:
        return cls(set_up(settings, choose_device(settings.device)))

    @classmethod
    def for_stored_run(cls, run: Run, inputs: Inputs) -> Self:
        return cls(stored_setup(run, inputs, choose_device(inputs.settings.device)))

    def environment(self) -> dict[str, Any]:
        device = self.inputs.device
        return {
            "method_sha256": source_sha256(self.inputs.method_type),
            "torch": str(torch.__version__),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "threads": torch.get_num_threads(),
        }

    def backbone_licence(self) -> str | None:
        return self.inputs.initial_backbone.licence

    def store_backbone(self, run: Run) -> None:
        backbone = self.inputs.initial_backbone
        save_tensors(run.folder / INITIAL_WEIGHTS, backbone.state_dict(), backbone.description)

    def share_first_task(self, folder: Path, run: Run, metering: Metering) -> None:
        self._shared = SharedTraining(folder, run.results, metering)

    def rehearse(self) -> None:
        if not self.inputs.fits_head or getattr(self.inputs.method_settings, "tune", False):
            self._pace = measure_pace(self.inputs)

    def forecast(self, first: int, stopwatch: Stopwatch) -> list[TaskForecast]:
        setup = self.inputs
        pace, task = measure_pace(setup, stopwatch, first), setup.task(first)
        start = max(number for number in range(first + 1) if setup.is_joint(number))
        return forecast_tasks(setup, pace, setup.new_method(), first, task, first - start)

    def learn(
        self, run: Run, number: int, is_joint: bool, metered: Metered, progress: Progress
    ) -> TaskOutcome:
        setup, task, cache = self.inputs, self.inputs.task(number, is_joint), RunCache(run.folder)
        if task.is_joint:
            self._follow(setup.new_method(), [])
        elif not self._sets:
            self._restore(Checkpoint.load(run.checkpoint_file(number - 1)), number)
        self._sets = self._sets or photo_sets(setup, setup.validation_photos, cache)
        stage, method = self._stage(number, task, progress), self._method
        self._increments += [task.new_classes] if task.new_classes else []
        old_images = sum(task.image_counts[: task.old_classes])
        keeps_all_old_data = not task.is_joint and len(method.exemplar_ids) == old_images

        loader, ids = self._train, self._train.present_ids_of(range(task.classes))
        if not len(ids):  # the training photos are gone
            ids = (loader := setup.val_loader()).ids_of(range(task.classes))
        costs = count_task_flops(method, task, loader, None if task.new_classes else ids)
        if not (self._extractors and self._extractors.is_lasting):
            self._extractors = Extractors(setup, method, cache, loader, ids)
        extractors = self._extractors
        setup.training.engine.place(method, setup.device)
        if setup.fits_head and not phases_of(method, task):  # so that the window has no export
            _ = self._fitted_precision.int8 or extractors.fp32

        shared, self._shared = self._shared, None
        with stage:
            with metered():
                seed_task(setup.settings.seed, number)
                means = setup.training, self._train, self._cache, progress, self._faster
                done = learn_task(method, task, *means, shared or train)
            progress.describe("evaluation")
            with setup.training.engine.heap():
                scorer = MethodScorer(setup, self._train, self._sets, number)
                precision = self._precision(task, extractors, scorer)
                method = self._method
                candidate = scorer.candidate(method, extractors, precision, bool(task.new_classes))
        checkpoint = Checkpoint(
            self._increments,
            method.state(),
            method.exemplars,
            self._train.pixels(method.exemplar_ids),
            self._cache.names,
            task.image_counts,
            precision.int8.content if precision.int8 and setup.fits_head else b"",
        )
        metrics = {
            metric.FLOPS_TRAIN: total_flops(costs, done),
            metric.MEMORY_EXEMPLARS: len(method.exemplar_ids),
            metric.MODEL_PARAMS: sum(one.numel() for one in method.network.parameters()),
        }
        outcome = TaskOutcome(
            candidate, metrics, checkpoint.save, phase_records(done), keeps_all_old_data
        )
        return replace(outcome, amend=shared.settle) if shared else outcome

    def finish(self) -> None:
        if self._extractors:
            self._extractors.store_memos()

    @cached_property
    def _train(self) -> ImageLoader:
        """The training photos. Loading them wakes the GPU, which must wait for the baseline."""
        return self.inputs.loader(self.inputs.catalog.train, self.inputs.rows)

    def _follow(self, method: Method, increments: Sequence[int]) -> None:
        """Go on with `method`, which has learned `increments` since the last joint task."""
        self._method, self._increments, self._extractors = method, list(increments), None
        self._cache = FrozenCache(self.inputs.training, self._train, method.early_stages)
        vars(self).pop("_fitted_precision", None)

    def _restore(self, checkpoint: Checkpoint, number: int) -> None:
        setup = self.inputs
        self._follow(setup.restored_method(checkpoint), checkpoint.increments)
        if setup.fits_head:
            self._fitted_precision = as_in_joint_task(checkpoint.int8_extractor, setup.settings)
        if not (setup.revision and setup.revision.changes_images):  # that gives them other ids
            last_task = Task(sum(self._increments[:-1]), setup.task(number - 1).image_counts)
            refill(self._cache, checkpoint.cached, self._method, last_task)

    def _stage(self, number: int, task: Task, progress: Progress) -> AbstractContextManager[None]:
        """Return the task's stage of the progress report."""
        setup = self.inputs
        images = planned_images(self._method, task, setup.training)
        if self._pace is None:  # each task then counts the same
            progress.total = progress.done + len(setup.catalog.increments) - number
            return progress.stage(0.9, images, 0.1)
        # Forecast at each task, since a `below:N` rule can add a joint update at any time.
        ahead = forecast_tasks(setup, self._pace, self._method, number, task, len(self._increments))
        progress.total = progress.done + sum(one.train_s + one.overhead_s for one in ahead)
        return progress.stage(ahead[0].train_s, images, ahead[0].overhead_s)

    @cached_property
    def _fitted_precision(self) -> Precision:
        """That of the features to which a closed-form head is fitted, until the next joint task."""
        if not (self._extractors and self.inputs.settings.deploy_precision == "int8"):
            return in_fp32()
        return in_int8(self._extractors.fp32, self._extractors.calibration_images)

    def _faster(self, backbone: Backbone) -> AbstractContextManager[Backbone]:
        assert self._extractors
        if int8 := self._fitted_precision.int8 if self.inputs.fits_head else None:
            _round_random_layer(self._method)
        return self._extractors.faster(self._method, self._train, int8, backbone)

    def _precision(self, task: Task, extractors: Extractors, scorer: MethodScorer) -> Precision:
        """Return the precision to deploy. Under `auto`, that may take a head of its own."""
        setup, asked = self.inputs, self.inputs.settings.deploy_precision
        if setup.fits_head and not (asked == "auto" and task.is_joint):
            if self._fitted_precision.int8:
                _round_random_layer(self._method)
            return self._fitted_precision
        if asked != "auto":
            is_asked = asked == "int8"
            return (
                in_int8(extractors.fp32, extractors.calibration_images) if is_asked else in_fp32()
            )
        methods: dict[Graph | None, Method] = {}

        def accuracy_with(int8: Graph | None) -> float:
            methods[int8] = method = self._method
            if int8 and setup.fits_head:
                methods[int8] = method = _round_random_layer(setup.new_method())
                own = method.network.backbone
                own.load_state_dict(self._method.network.backbone.state_dict())
                faster = partial(extractors.faster, method, self._train, int8)
                fit_head(method, task, setup.training, self._train, faster)
            return scorer.accuracy(extractors.reader(method, int8))

        chosen = in_the_better(extractors.fp32, extractors.calibration_images, accuracy_with)
        if chosen.int8 and setup.fits_head:
            self._follow(methods[chosen.int8], self._increments)
            self._fitted_precision = Precision(chosen.int8, {}, [])
        return chosen


def _round_random_layer(method: Method) -> Method:
    """Round RanPAC's random layer, which would be most of an int8 model's size."""
    head = method.network.head
    if isinstance(head, RandomFeatureHead) and not head.in_int8:
        head.in_int8 = Int8Layer(head.projection)
    return method
