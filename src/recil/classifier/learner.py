"""Holds the classifier's recipe and features from task to task, and has the stages of a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recil import metric
from recil.classifier.backbone_graph import BackboneGraphs, store_graph
from recil.classifier.cross_validation import deployed_answers
from recil.classifier.features import Features, LearnedFeatures, read_checkpoint, write_checkpoint
from recil.classifier.fit import Examples
from recil.classifier.misfiles import Misfiles, find_misfiles
from recil.classifier.recipe_search import Recipe
from recil.classifier.scorer import FitScorer, in_order
from recil.classifier.search_features import Choice, Searching, given_recipe, recipe_of
from recil.config.presets import DEFAULT_ROTATIONS, FIXED_RECIPE
from recil.config.settings import ClassifierSettings, DiscriminantSettings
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
    Precision,
    as_in_joint_task,
    in_fp32,
    in_int8,
    in_the_better,
)
from recil.inference.scored_photos import ScoredPhotos, photo_sets
from recil.logs import Progress, log
from recil.models.discriminant import Floats, Solution, analysis_flops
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
    search: Searching | None
    is_fresh: bool  # whether it starts from the pixels, and not from stored features
    backbone_passes: int


class ValidatedModel(NamedTuple):
    candidate: Candidate
    head: Solution
    misfiles: Misfiles


class ClassifierLearner:
    """A task calls `prepare`, `search_recipe`, `embed`, `fit`, `validate` and `save`."""

    features: Features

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
        passes = self._verify_pixels(photos) * (2 if search else 1)
        return ClassifierTask(number, photos, classes, held_out, scorer, search, is_fresh, passes)

    def load(self, is_joint: bool, photos: Sequence[Photo]) -> bool:
        """Get the recipe and the features ready. Return whether the task starts from the pixels."""
        stored_run = self._stored_run
        self._stored_run = None
        if is_joint and all(photo.file in self._inputs.rows for photo in photos):
            recipe = starting_recipe(self._settings)
            pooling = self._graphs[recipe.pooling].facts["pooling"]
            self.recipe = recipe.model_copy(update={"pooling": pooling})
            self._set_precision(in_fp32())
            return True
        if stored_run and stored_run.results.tasks:
            if is_joint:
                log.warning("some learned photos are gone, so the model keeps its recipe")
            self._restore(stored_run)
        return False

    def search_recipe(self, task: ClassifierTask, progress: Progress) -> Choice | None:
        """Choose the recipe by cross-validation, if the task has a search."""
        if task.search is None:
            return None
        choice = task.search.choice(progress.advance)
        self.recipe = choice.recipe
        self._set_precision(in_fp32(), choice.features)
        self._quantise_if_asked(task.photos)
        return choice

    def embed(self, task: ClassifierTask, progress: Progress) -> None:
        """Compute the features of those training photos that have none yet."""
        self.features.learn(task.photos, progress.advance)

    def fit(self, task: ClassifierTask) -> Examples:
        """Solve the discriminant, and return the examples that hold the solution."""
        examples = self._examples(self.features, task)
        _ = examples.fit.head  # it is solved on first use, which must be within the window
        return examples

    def costs(self, examples: Examples, choice: Choice | None) -> dict[str, float]:
        """Return the metrics of the work that the task has done, and of the model's size."""
        features = self.features
        head = examples.fit.head
        photos, views, width = examples.features.shape
        rows = photos * views + sum(map(len, examples.shifts))
        flops = features.flops + analysis_flops(rows, examples.classes, width)
        features.flops = 0
        head_parameters = head.weight.size + head.bias.size
        return {
            metric.FLOPS_TRAIN: flops + (choice.flops if choice else 0),
            metric.MEMORY_EXEMPLARS: 0,
            metric.MODEL_PARAMS: features.graph.facts["parameters"] + head_parameters,
            **(choice.metrics if choice else {}),
        }

    def validate(
        self, run: Run, task: ClassifierTask, examples: Examples, choice: Choice | None
    ) -> ValidatedModel:
        """Choose the precision to deploy, score the fit, and look for misfiled photos."""
        if task.is_fresh and self._settings.deploy_precision == "auto":
            self._try_int8(task)
            examples = self._examples(self.features, task)
        features = self.features
        cache = RunCache(run.folder)
        features.add_scored(cache.get(_SCORED_FEATURES, features.graph.sha256))
        classes = self._inputs.answered_classes(task.number)
        candidate = task.scorer.candidate(features, examples, self._precision, classes, choice)
        misfiles = find_misfiles(
            examples,
            task.photos,
            task.sorted_classes,
            features,
            task.held_out,
            task.scorer.logits_by_fold,
        )
        cache.put(_SCORED_FEATURES, features.graph.sha256, features.scored_as_bytes())
        self._precision = self._precision._replace(metrics={})  # they were of this task's trial
        return ValidatedModel(candidate, examples.fit.head, misfiles)

    def deployed_answers(self, run: Run, task: ClassifierTask) -> dict[str | None, str]:
        """Return the deployed model's answers under this task's folds, for an update's gate."""
        if not self._inputs.joint_tasks or any(photo.item for photo in task.photos):
            return {}
        return deployed_answers(run, task.photos, task.scorer.folds, self.features)

    def save(self, run: Run, task: ClassifierTask, model: ValidatedModel) -> None:
        """Write the backbone's graph and the task's checkpoint."""
        catalog = self._inputs.catalog
        class_count = self._inputs.labels_brought_by(task.number).stop
        head = in_order(model.head, task.sorted_classes, catalog.classes[:class_count])
        store_graph(run, self._graphs[self.recipe.pooling])
        path = run.checkpoint_file(task.number)
        learned = self.features.learned
        write_checkpoint(path, catalog, class_count, learned, head, self._precision.int8)

    def close(self) -> None:
        """Make room for the plots and for MLflow, which take as much memory as learning does."""
        self.features.graph.close()
        self._graphs.close()
        del self.features
        release_freed_memory()

    def _restore(self, run: Run) -> None:
        last = run.results.tasks[-1]
        self.recipe = recipe_of(last, self._settings)
        widths = self._graphs[self.recipe.pooling].facts["part_widths"]
        catalog = read_split(run, last.task)
        learned, int8 = read_checkpoint(run.checkpoint_file(last.task), catalog, widths)
        self._set_precision(as_in_joint_task(int8, self._settings), learned)

    def _examples(self, features: Features, task: ClassifierTask) -> Examples:
        return features.learned.examples(task.photos, task.sorted_classes, self.recipe)

    def _verify_pixels(self, photos: Sequence[Photo]) -> int:
        """Verify the pixels that are about to be read. Return the number of passes that are due."""
        inputs = self._inputs
        missing = []
        for disturbance in (None, *self.recipe.ignored):
            missing += self.features.missing(photos, disturbance)
        due = [*set(missing), *inputs.validation_photos]
        decode_photos(inputs.catalog.source, due, framing_of(inputs.settings))
        return len(missing)

    def _prepare_search(
        self, photos: Sequence[Photo], classes: list[str], scored: ScoredPhotos
    ) -> Searching | None:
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
        return Searching(inputs, self._graphs, self.recipe, photos, classes, folds, bursts)

    def _set_precision(self, precision: Precision, learned: LearnedFeatures | None = None) -> None:
        """Take features from this precision's graph from now on, in addition to those `learned`."""
        self._precision = precision
        fp32 = self._graphs[self.recipe.pooling]
        graph = precision.int8 or fp32
        graph.facts = fp32.facts  # a stored int8 graph need not state them
        self.features = Features(graph, self._inputs, self.recipe)
        if learned:
            self.features.learned = learned

    def _quantise_if_asked(self, photos: Sequence[Photo]) -> None:
        if self._settings.deploy_precision == "int8":
            fp32 = self._graphs[self.recipe.pooling]
            self._set_precision(in_int8(fp32, self._calibration_images(photos)))

    def _calibration_images(self, photos: Sequence[Photo]) -> Floats:
        return self.features.images(self.features.some_pixels(photos, CALIBRATION_PHOTOS))

    def _try_int8(self, task: ClassifierTask) -> None:
        """Fit to the int8 features as well, and go on with those if int8 is the better."""
        tried: dict[Graph | None, Features] = {None: self.features}

        def accuracy_with(int8: Graph | None) -> float:
            if int8:
                tried[int8] = Features(int8, self._inputs, self.recipe)
            features = tried[int8]
            features.learn(task.photos, lambda passes: None)
            return task.scorer.accuracy(features, self._examples(features, task))

        fp32 = self._graphs[self.recipe.pooling]
        self._precision = in_the_better(fp32, self._calibration_images(task.photos), accuracy_with)
        self.features = tried[self._precision.int8]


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


def starting_recipe(settings: ClassifierSettings) -> Recipe:
    defaults = FIXED_RECIPE if settings.effort else {}
    return Recipe.model_validate(defaults | given_recipe(settings))


def given_method_settings(settings: ClassifierSettings) -> dict[str, Any]:
    """Return the method settings that were given and matter here. The rest may be chosen."""
    given = {name.lower(): value for name, value in settings.method_settings.items()}
    own = {name: given[name] for name in given.keys() & DiscriminantSettings.model_fields}
    if own != given:  # those of tuning have no effect, but a mistyped name must be refused
        from recil.training.method_lookup import find_method  # it loads torch

        find_method(settings.method).Settings.with_changes(given)
    if settings.augment == "rotate":
        own.setdefault("rotations", DEFAULT_ROTATIONS)
    return validate(DiscriminantSettings, own, noun="method setting").model_dump(exclude_unset=True)
