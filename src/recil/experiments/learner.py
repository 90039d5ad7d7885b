"""Holds a method from task to task, and takes it through the stages of each."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from recil.experiments.extractors import ExtractorForms
from recil.experiments.flop_count import EntryFlops, count_task_flops
from recil.experiments.scorer import MethodScorer
from recil.inference.candidate import Candidate
from recil.inference.precision import (
    PrecisionChoice,
    choose_precision,
    in_fp32,
    in_int8,
    precision_of_joint_task,
)
from recil.inference.scored_photos import PhotoSets, photo_sets
from recil.learning.frozen_method import FrozenBackboneMethod
from recil.learning.method import Method
from recil.learning.task import Task
from recil.logs import Progress
from recil.models.backbone import Backbone
from recil.models.graph import Graph
from recil.models.heads import RandomFeatureHead
from recil.models.int8_layer import Int8Layer
from recil.runs.cache import RunCache
from recil.runs.folder import Run
from recil.training.checkpoint import Checkpoint
from recil.training.execute import Train, fit_head, phases_of, refill_cache, run_plan
from recil.training.frozen_cache import FrozenCache
from recil.training.loader import ImageLoader
from recil.training.loop import EntryWork
from recil.training.memory import held_bytes, photo_bytes
from recil.training.setup import ExperimentSetup, seed_task


def learner_for(setup: ExperimentSetup, shared_folder: Path | None) -> "MethodLearner":
    """Return the learner. Those with one `shared_folder` share a frozen backbone's work."""
    if issubclass(setup.method_type, FrozenBackboneMethod):
        return FrozenBackboneLearner(setup, shared_folder)
    return MethodLearner(setup, shared_folder)


class MethodLearner:
    """A task calls `load`, `prepare`, `train`, `evaluate` and `checkpoint`, in that order."""

    method: Method
    increments: list[int]  # the new classes of each task since the last joint one

    def __init__(self, setup: ExperimentSetup, shared_folder: Path | None) -> None:
        self._setup = setup
        self._shared_cache = RunCache(shared_folder, is_shared=True) if shared_folder else None
        self._photo_sets: PhotoSets | None = None
        self._extractors: ExtractorForms | None = None

    @property
    def takes_gradient_steps(self) -> bool:
        return True

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.method.network.parameters())

    def keeps_all_old_data(self, task: Task) -> bool:
        """Return whether every old training image is an exemplar as the task starts."""
        old_images = sum(task.image_counts[: task.old_classes])
        return not task.is_joint and len(self.method.exemplar_ids) == old_images

    def load(self, run: Run, number: int, task: Task) -> None:
        """Get the method that the task starts from: a new one, or that of the task before."""
        setup = self._setup
        is_first_of_job = self._photo_sets is None
        if task.is_joint:
            self._continue_with(setup.new_method(), [])
        elif is_first_of_job:
            self._restore(Checkpoint.load(run.checkpoint_file(number - 1)), number)
        if is_first_of_job:
            self._photo_sets = photo_sets(setup, setup.validation_photos, self._cache_of(run))

    def prepare(self, run: Run, task: Task) -> list[EntryFlops]:
        """Do what must not be metered, and return the FLOPs of each entry of the task's plan."""
        setup = self._setup
        if task.new_classes:
            self.increments.append(task.new_classes)
        loader = self._loader
        ids = loader.present_ids_of(range(task.classes))
        if not len(ids):  # the training photos are gone
            loader = setup.stand_in_loader(task.image_counts)
            ids = loader.ids_of(range(task.classes))
        costs = count_task_flops(self.method, task, loader, None if task.new_classes else ids)
        if not (self._extractors and self._extractors.is_reusable):
            self._extractors = ExtractorForms(setup, self.method, self._cache_of(run), loader, ids)
        setup.training.engine.place(self.method, setup.device)
        return costs

    def train(
        self, number: int, task: Task, progress: Progress, train_phase: Train
    ) -> list[EntryWork]:
        """Carry out the method's plan. This is all that the task's window holds."""
        setup = self._setup
        seed_task(setup.settings.seed, number)
        return run_plan(
            self.method,
            task,
            setup.training,
            self._loader,
            self._cache,
            progress,
            self._fastest_form,
            train_phase,
        )

    def evaluate(self, number: int, task: Task) -> Candidate:
        """Choose the precision to deploy, and run the model over the photos that judge it."""
        assert self._extractors and self._photo_sets
        extractors = self._extractors
        with self._setup.training.engine.heap():
            scorer = MethodScorer(self._setup, self._loader, self._photo_sets, number)
            precision = self._deploy_precision(task, extractors, scorer)
            return scorer.candidate(self.method, extractors, precision, bool(task.new_classes))

    def checkpoint(self, task: Task) -> Checkpoint:
        return Checkpoint(
            self.increments,
            self.method.state(),
            self.method.exemplars,
            self._loader.pixels(self.method.exemplar_ids),
            self._cache.names,
            task.image_counts,
        )

    def memory_mb(self, task: Task) -> float:
        """Return the size of all that the method keeps, with the photos that it will need again."""
        method = self.method
        photos = sum(task.image_counts) if method.always_joint else len(method.exemplar_ids)
        return (held_bytes(method) + photos * photo_bytes(self._setup.settings)) / 1e6

    def store_caches(self) -> None:
        if self._extractors:
            self._extractors.store_outputs()

    @cached_property
    def _loader(self) -> ImageLoader:
        """The training photos. Loading them wakes the GPU, which must wait for the baseline."""
        return self._setup.train_loader()

    def _cache_of(self, run: Run) -> RunCache:
        return self._shared_cache or RunCache(run.folder)

    def _continue_with(self, method: Method, increments: Sequence[int]) -> None:
        self.method = method
        self.increments = list(increments)
        self._extractors = None
        self._cache = FrozenCache(self._setup.training, self._loader, method.early_stages)

    def _restore(self, checkpoint: Checkpoint, number: int) -> None:
        setup = self._setup
        self._continue_with(setup.restored_method(checkpoint), checkpoint.increments)
        if not (setup.revision and setup.revision.changes_images):  # that gives them other ids
            last_task = Task(sum(self.increments[:-1]), setup.task(number - 1).image_counts)
            refill_cache(self._cache, checkpoint.cached, self.method, last_task)

    def _fastest_form(self, backbone: Backbone) -> AbstractContextManager[Backbone]:
        return nullcontext(backbone)

    def _deploy_precision(
        self, task: Task, extractors: ExtractorForms, scorer: MethodScorer
    ) -> PrecisionChoice:
        asked = self._setup.settings.deploy_precision
        if asked == "fp32":
            return in_fp32()
        if asked == "int8":
            return in_int8(extractors.fp32, extractors.calibration_images)

        def accuracy_with(int8: Graph | None) -> float:
            return scorer.accuracy(extractors.runner(self.method, int8))

        return choose_precision(extractors.fp32, extractors.calibration_images, accuracy_with)


class FrozenBackboneLearner(MethodLearner):
    """The learner of a method that fits a closed-form head to a frozen backbone's features.

    Such a head suits only the precision of those features. So the precision is chosen in a joint
    task, and lasts until the next one.
    """

    _precision: PrecisionChoice | None = None  # until the backbone is final

    @property
    def takes_gradient_steps(self) -> bool:
        return getattr(self._setup.method_settings, "tune", False)

    def prepare(self, run: Run, task: Task) -> list[EntryFlops]:
        costs = super().prepare(run, task)
        assert self._extractors
        if not phases_of(self.method, task):  # export now, so that the window has no export
            _ = self._feature_precision().int8 or self._extractors.fp32
        return costs

    def checkpoint(self, task: Task) -> Checkpoint:
        int8 = self._feature_precision().int8
        return replace(super().checkpoint(task), int8_extractor=int8.content if int8 else b"")

    def _continue_with(self, method: Method, increments: Sequence[int]) -> None:
        super()._continue_with(method, increments)
        self._precision = None

    def _restore(self, checkpoint: Checkpoint, number: int) -> None:
        super()._restore(checkpoint, number)
        self._precision = precision_of_joint_task(checkpoint.int8_extractor, self._setup.settings)

    def _feature_precision(self) -> PrecisionChoice:
        if self._precision is None:
            self._precision = in_fp32()
            if self._extractors and self._setup.settings.deploy_precision == "int8":
                images = self._extractors.calibration_images
                self._precision = in_int8(self._extractors.fp32, images)
        return self._precision

    def _fastest_form(self, backbone: Backbone) -> AbstractContextManager[Backbone]:
        assert self._extractors
        int8 = self._feature_precision().int8
        if int8:
            _round_random_layer(self.method)
        return self._extractors.fastest_backbone(self.method, self._loader, int8, backbone)

    def _deploy_precision(
        self, task: Task, extractors: ExtractorForms, scorer: MethodScorer
    ) -> PrecisionChoice:
        if task.is_joint and self._setup.settings.deploy_precision == "auto":
            return self._try_int8(task, extractors, scorer)
        precision = self._feature_precision()
        if precision.int8:
            _round_random_layer(self.method)
        return precision

    def _try_int8(
        self, task: Task, extractors: ExtractorForms, scorer: MethodScorer
    ) -> PrecisionChoice:
        """Fit a second head to the int8 features, and go on with it if int8 is the better."""
        methods: dict[Graph | None, Method] = {None: self.method}

        def accuracy_with(int8: Graph | None) -> float:
            if int8:
                methods[int8] = self._fitted_to(int8, task, extractors)
            return scorer.accuracy(extractors.runner(methods[int8], int8))

        chosen = choose_precision(extractors.fp32, extractors.calibration_images, accuracy_with)
        if chosen.int8:
            self._continue_with(methods[chosen.int8], self.increments)
            self._precision = PrecisionChoice(chosen.int8, {}, [])
        return chosen

    def _fitted_to(self, int8: Graph, task: Task, extractors: ExtractorForms) -> Method:
        method = self._setup.new_method()
        _round_random_layer(method)
        method.network.backbone.load_state_dict(self.method.network.backbone.state_dict())
        in_int8_form = partial(extractors.fastest_backbone, method, self._loader, int8)
        fit_head(method, task, self._setup.training, self._loader, in_int8_form)
        return method


def _round_random_layer(method: Method) -> None:
    """Round RanPAC's random layer, which would be most of an int8 model's size."""
    head = method.network.head
    if isinstance(head, RandomFeatureHead) and not head.in_int8:
        head.in_int8 = Int8Layer(head.projection)
