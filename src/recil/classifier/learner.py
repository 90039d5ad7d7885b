"""Holds the classifier's recipe and features from task to task, and has the stages of a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recil import metric
from recil.classifier.backbone_graph import BackboneGraphs, store_graph
from recil.classifier.cross_validation import cross_validate_deployed
from recil.classifier.embedder import Embedder
from recil.classifier.features import LearnedFeatures, read_checkpoint, write_checkpoint
from recil.classifier.fit import Integers, TrainingExamples, reorder_head
from recil.classifier.misfiles import Misfiles, find_misfiles
from recil.classifier.prepared_search import ChosenRecipe, PreparedSearch
from recil.classifier.recipe import Recipe, recipe_of, starting_recipe
from recil.classifier.scorer import FitScorer
from recil.config.presets import DEFAULT_ROTATIONS
from recil.config.settings import ClassifierSettings
from recil.config.validation import validate
from recil.data.bursts import stored_bursts
from recil.data.class_order import natural_sort_key
from recil.data.folds import NEVER_HELD_OUT, assign_folds
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.pixel_store import decode_photos, open_store
from recil.host import release_freed_memory
from recil.inference.candidate import Candidate
from recil.inference.precision import (
    CALIBRATION_PHOTOS,
    PrecisionChoice,
    choose_precision,
    in_fp32,
    in_int8,
    precision_of_joint_task,
)
from recil.inference.scored_photos import ScoredPhotos, photo_sets
from recil.logs import Progress, log
from recil.models.discriminant import DiscriminantSolution, Floats, analysis_flops
from recil.models.graph import Graph
from recil.runs.cache import RunCache
from recil.runs.folder import Run
from recil.runs.split_file import read_split

_SCORED_FEATURES = "scored-features"


@dataclass(frozen=True)
class ClassifierTask:
    """All that a task needs, gathered before its metered window opens."""

    number: int
    photos: list[Photo]  # to learn
    # Sorted, so that not even rounding depends on the order in which the photos arrived.
    sorted_classes: list[str]
    held_out: ScoredPhotos | None  # None if the photos are cross-validated
    scorer: FitScorer
    search: PreparedSearch | None
    is_fresh: bool  # whether it starts from the pixels, and not from stored features
    backbone_passes: int  # an estimate, for the progress bar


class ValidatedModel(NamedTuple):
    candidate: Candidate
    head: DiscriminantSolution
    misfiles: Misfiles
    folds: Integers  # of the training photos; empty unless they are cross-validated


class ClassifierLearner:
    """A task calls `prepare`, `search_recipe`, `embed`, `fit`, `validate` and `save`."""

    embedder: Embedder

    def __init__(self, inputs: Inputs, graphs: BackboneGraphs, stored_run: Run | None) -> None:
        assert isinstance(inputs.settings, ClassifierSettings)
        self._settings = inputs.settings
        self._inputs = inputs
        self._graphs = graphs
        self._stored_run = stored_run  # until its features have been loaded
        self._precision = in_fp32()
        self.recipe = starting_recipe(self._settings)

    @property
    def searches(self) -> bool:
        """Whether a task that starts from the pixels chooses its recipe."""
        return self._settings.effort in ("normal", "high")

    def prepare(self, run: Run, number: int, is_joint: bool) -> ClassifierTask:
        """Do what must not be metered: load, export, and check the pixels."""
        inputs = self._inputs
        classes = sorted(inputs.answered_classes(number), key=natural_sort_key)
        photos = _training_photos(inputs.catalog.train, classes)
        is_fresh = self.load(is_joint, photos)
        self.embedder.flops = 0  # an earlier task's are not this one's

        is_cross_validated = inputs.catalog.is_cross_validated
        scored = photos if is_cross_validated else inputs.validation_photos
        sets = photo_sets(inputs, scored, RunCache(run.folder)).of_classes(classes)
        held_out = None if is_cross_validated else sets.validation
        scorer = FitScorer(inputs, photos, sets, classes)

        search = None
        if is_fresh and self.searches:
            search = self._prepare_search(photos, classes, sets.validation)
        if is_fresh and not search:
            self._quantise_if_asked(photos)
        passes = self._verify_pixels(photos)

        return ClassifierTask(
            number=number,
            photos=photos,
            sorted_classes=classes,
            held_out=held_out,
            scorer=scorer,
            search=search,
            is_fresh=is_fresh,
            backbone_passes=2 * passes if search else passes,
        )

    def load(self, is_joint: bool, photos: Sequence[Photo]) -> bool:
        """Get the recipe and the features ready. Return whether the task starts from the pixels."""
        stored_run = self._stored_run
        self._stored_run = None
        if is_joint and all(photo.file in self._inputs.rows for photo in photos):
            recipe = starting_recipe(self._settings)
            pooling = self._graphs.load(recipe.pooling).facts["pooling"]
            self.recipe = recipe.model_copy(update={"pooling": pooling})
            self._set_precision(in_fp32())
            return True
        if stored_run and stored_run.results.tasks:
            if is_joint:
                log.warning("some learned photos are gone, so the model keeps its recipe")
            self._restore(stored_run)
        return False

    def search_recipe(self, task: ClassifierTask, progress: Progress) -> ChosenRecipe | None:
        """Choose the recipe by cross-validation, if the task has a search."""
        if task.search is None:
            return None
        chosen = task.search.run(progress.advance)
        self.recipe = chosen.recipe
        self._set_precision(in_fp32(), chosen.features)
        self._quantise_if_asked(task.photos)
        return chosen

    def embed(self, task: ClassifierTask, progress: Progress) -> None:
        """Compute the features of those training photos that have none yet."""
        self.embedder.learn(task.photos, progress.advance)

    def fit(self, task: ClassifierTask) -> TrainingExamples:
        """Solve the discriminant, and return the examples that hold the solution."""
        examples = self._examples(self.embedder, task)
        _ = examples.fit.head  # it is solved on first use, which must be within the window
        return examples

    def costs(self, examples: TrainingExamples, chosen: ChosenRecipe | None) -> dict[str, float]:
        """Return the metrics of the work that the task has done, and of the model's size."""
        embedder = self.embedder
        head = examples.fit.head
        photos, views, width = examples.features.shape
        rows = photos * views + sum(len(shift) for shift in examples.shifts)
        flops = embedder.flops + analysis_flops(rows, examples.classes, width)
        head_parameters = head.weight.size + head.bias.size
        costs: dict[str, float] = {
            metric.FLOPS_TRAIN: flops,
            metric.MEMORY_EXEMPLARS: 0,
            metric.MODEL_PARAMS: embedder.graph.facts["parameters"] + head_parameters,
        }
        if chosen:
            costs[metric.FLOPS_TRAIN] += chosen.flops
            costs |= chosen.metrics
        return costs

    def validate(
        self,
        run: Run,
        task: ClassifierTask,
        examples: TrainingExamples,
        chosen: ChosenRecipe | None,
    ) -> ValidatedModel:
        """Choose the precision to deploy, score the fit, and look for misfiled photos."""
        if task.is_fresh and self._settings.deploy_precision == "auto":
            self._try_int8(task)
            examples = self._examples(self.embedder, task)
        embedder = self.embedder
        cache = RunCache(run.folder)
        embedder.load_scored(cache.get(_SCORED_FEATURES, embedder.graph.sha256))

        answered = self._inputs.answered_classes(task.number)
        scorer = task.scorer.keeping_series_whole(examples)
        scored = scorer.score(embedder, examples, self._precision, answered, chosen)
        misfiles = find_misfiles(
            examples,
            task.photos,
            task.sorted_classes,
            embedder=embedder,
            held_out=task.held_out,
            logits_by_fold=scored.logits_by_fold,
        )

        cache.put(_SCORED_FEATURES, embedder.graph.sha256, embedder.dump_scored())
        self._precision = self._precision._replace(metrics={})  # they were of this task's trial
        return ValidatedModel(scored.candidate, examples.fit.head, misfiles, scored.folds)

    def deployed_answers(
        self, run: Run, task: ClassifierTask, model: ValidatedModel
    ) -> dict[str | None, str]:
        """Return the deployed model's answers under the new model's folds, for an update's gate."""
        if not self._inputs.joint_tasks or any(photo.item for photo in task.photos):
            return {}
        return cross_validate_deployed(run, task.photos, model.folds, self.embedder)

    def save(self, run: Run, task: ClassifierTask, model: ValidatedModel) -> None:
        """Write the backbone's graph and the task's checkpoint."""
        catalog = self._inputs.catalog
        class_count = self._inputs.labels_brought_by(task.number).stop
        head = reorder_head(model.head, task.sorted_classes, catalog.classes[:class_count])
        store_graph(run, self._graphs.load(self.recipe.pooling))
        path = run.checkpoint_file(task.number)
        learned = self.embedder.learned
        write_checkpoint(path, catalog, class_count, learned, head, self._precision.int8)

    def close(self) -> None:
        """Make room for the plots and for MLflow, which take as much memory as learning does."""
        self.embedder.graph.close()
        self._graphs.close()
        del self.embedder
        release_freed_memory()

    def _restore(self, run: Run) -> None:
        last = run.results.tasks[-1]
        self.recipe = recipe_of(last, self._settings)
        widths = self._graphs.load(self.recipe.pooling).facts["part_widths"]
        catalog = read_split(run, last.task)
        learned, int8 = read_checkpoint(run.checkpoint_file(last.task), catalog, widths)
        self._set_precision(precision_of_joint_task(int8, self._settings), learned)

    def _examples(self, embedder: Embedder, task: ClassifierTask) -> TrainingExamples:
        return embedder.learned.examples(task.photos, task.sorted_classes, self.recipe)

    def _verify_pixels(self, photos: Sequence[Photo]) -> int:
        """Verify the pixels that are about to be read. Return the number of passes that are due."""
        inputs = self._inputs
        passes = self.embedder.due_passes(photos)
        to_read = [*set(passes), *inputs.validation_photos]
        decode_photos(inputs.catalog.source, to_read, framing_of(inputs.settings))
        return len(passes)

    def _prepare_search(
        self, photos: Sequence[Photo], classes: list[str], scored: ScoredPhotos
    ) -> PreparedSearch | None:
        """Return the search for a recipe, or None if the photos are too few for one."""
        inputs = self._inputs
        if len(classes) < 2:
            return None
        bursts = scored.bursts
        if not inputs.catalog.is_cross_validated:  # the search must not see the validation photos
            store = open_store(framing_of(inputs.settings))
            bursts = stored_bursts(photos, store, inputs.rows).numbers
        folds = np.array(assign_folds(photos, bursts, inputs.settings.split).numbers)
        if len(set(folds) - {NEVER_HELD_OUT}) < 2:
            return None
        return PreparedSearch(
            inputs,
            self._graphs,
            self.recipe,
            photos=photos,
            classes=classes,
            folds=folds,
            bursts=bursts,
        )

    def _set_precision(
        self, precision: PrecisionChoice, learned: LearnedFeatures | None = None
    ) -> None:
        """Take features from this precision's graph from now on, in addition to those `learned`."""
        self._precision = precision
        fp32 = self._graphs.load(self.recipe.pooling)
        graph = precision.int8 or fp32
        graph.facts = fp32.facts  # a stored int8 graph need not state them
        self.embedder = Embedder(graph, self._inputs, self.recipe)
        if learned:
            self.embedder.learned = learned

    def _quantise_if_asked(self, photos: Sequence[Photo]) -> None:
        if self._settings.deploy_precision == "int8":
            fp32 = self._graphs.load(self.recipe.pooling)
            self._set_precision(in_int8(fp32, self._calibration_images(photos)))

    def _calibration_images(self, photos: Sequence[Photo]) -> Floats:
        return self.embedder.normalise(self.embedder.sample_pixels(photos, CALIBRATION_PHOTOS))

    def _try_int8(self, task: ClassifierTask) -> None:
        """Fit to the int8 features as well, and go on with those if int8 is the better."""
        tried: dict[Graph | None, Embedder] = {None: self.embedder}

        def accuracy_with(int8: Graph | None) -> float:
            if int8:
                tried[int8] = Embedder(int8, self._inputs, self.recipe)
            embedder = tried[int8]
            embedder.learn(task.photos, lambda passes: None)
            return task.scorer.accuracy(embedder, self._examples(embedder, task))

        fp32 = self._graphs.load(self.recipe.pooling)
        self._precision = choose_precision(
            fp32, self._calibration_images(task.photos), accuracy_with
        )
        self.embedder = tried[self._precision.int8]


def _training_photos(photos: Sequence[Photo], classes: Sequence[str]) -> list[Photo]:
    """Return the photos of `classes` in a fixed order, with a class's copies counted once."""
    wanted = set(classes)
    ordered = sorted(
        (photo for photo in photos if photo.class_name in wanted),
        key=lambda photo: (natural_sort_key(photo.class_name), natural_sort_key(photo.file)),
    )
    unique: dict[tuple[str, str | None], Photo] = {}
    for photo in ordered:
        unique.setdefault((photo.class_name, photo.digest), photo)
    return list(unique.values())


def given_method_settings(settings: ClassifierSettings) -> dict[str, Any]:
    """Return the method settings that were given and matter here. The rest may be chosen."""
    given = {name.lower(): value for name, value in settings.method_settings.items()}
    relevant = {name: value for name, value in given.items() if name in Recipe.model_fields}
    if relevant != given:  # those of tuning have no effect, but a mistyped name must be refused
        from recil.training.method_lookup import find_method  # it loads torch

        find_method(settings.method).Settings.with_changes(given)
    if settings.augment == "rotate":
        relevant.setdefault("rotations", DEFAULT_ROTATIONS)
    return validate(Recipe, relevant, noun="method setting").model_dump(exclude_unset=True)
