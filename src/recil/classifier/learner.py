"""Holds the classifier's recipe and features from task to task, and has the stages of a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from recil import metric
from recil.classifier.backbone_graph import BackboneGraphs, store_graph
from recil.classifier.checkpoint import read_checkpoint, write_checkpoint
from recil.classifier.deployed_answers import FoldByDigest, deployed_answers, remember_folds
from recil.classifier.embedder import Embedder
from recil.classifier.features import LearnedFeatures, part_widths_of
from recil.classifier.misfiles import Misfiles, find_misfiles, rivals_by_fold
from recil.classifier.recipe import recipe_for, recipe_of
from recil.classifier.scorer import Examples, FitScorer, ScoredFit
from recil.config.presets import DEFAULT_ROTATIONS
from recil.config.settings import ClassifierSettings, DiscriminantSettings
from recil.config.validation import validate
from recil.data.class_order import natural_sort_key
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.pixel_store import decode_photos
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
from recil.models.discriminant import analysis_flops
from recil.models.graph import Graph
from recil.models.rows import Floats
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
    is_fresh: bool  # whether it starts from the pixels, and not from stored features
    backbone_passes: int  # for the progress bar


class ValidatedModel(NamedTuple):
    candidate: Candidate
    misfiles: Misfiles
    fold_of: FoldByDigest  # empty unless the training photos are cross-validated


class ClassifierLearner:
    """A task calls `prepare`, `embed`, `fit`, `validate` and `save`."""

    embedder: Embedder

    def __init__(self, inputs: Inputs, graphs: BackboneGraphs, stored_run: Run | None) -> None:
        assert isinstance(inputs.settings, ClassifierSettings)
        self._settings = inputs.settings
        self._inputs = inputs
        self._graphs = graphs
        self._stored_run = stored_run  # until its features have been loaded
        self._precision = in_fp32()
        self.recipe = recipe_for(self._settings)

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

        if is_fresh:
            self._quantise_if_asked(photos)

        return ClassifierTask(
            number=number,
            photos=photos,
            sorted_classes=classes,
            held_out=held_out,
            scorer=scorer,
            is_fresh=is_fresh,
            backbone_passes=self._verify_pixels(photos),
        )

    def load(self, is_joint: bool, photos: Sequence[Photo]) -> bool:
        """Get the recipe and the features ready. Return whether the task starts from the pixels."""
        stored_run = self._stored_run
        self._stored_run = None
        if is_joint and all(photo.file in self._inputs.rows for photo in photos):
            recipe = recipe_for(self._settings)
            pooling = self._graphs.load(recipe).facts["pooling"]
            self.recipe = recipe.model_copy(update={"pooling": pooling})
            self._set_precision(in_fp32())
            return True
        if stored_run and stored_run.results.tasks:
            if is_joint:
                log.warning("some learned photos are gone, so the model keeps its recipe")
            self._restore(stored_run)
        return False

    def embed(self, task: ClassifierTask, progress: Progress) -> None:
        """Compute the features of those training photos that have none yet."""
        self.embedder.learn(task.photos, progress.advance)

    def fit(self, task: ClassifierTask) -> Examples:
        """Solve each network's discriminant, and return the examples that hold the solutions."""
        examples = self._examples(self.embedder, task)
        for network in examples:
            _ = network.head  # it is solved on first use, which must be within the window
        return examples

    def costs(self, examples: Examples) -> dict[str, float]:
        """Return the metrics of the work that the task has done, and of the model's size."""
        facts = self.embedder.graph.facts
        flops = self.embedder.flops
        parameters = facts["parameters"] + facts.get("second_parameters", 0)
        for network in examples:
            photos, views, width = network.features.shape
            rows = photos * views + sum(len(shift) for shift in network.shifts)
            flops += analysis_flops(rows, network.classes, width)
            parameters += network.head.size
        return {
            metric.FLOPS_TRAIN: flops,
            metric.MEMORY_EXEMPLARS: 0,
            metric.MODEL_PARAMS: parameters,
        }

    def validate(self, run: Run, task: ClassifierTask, examples: Examples) -> ValidatedModel:
        """Choose the precision to deploy, score the fit, and look for misfiled photos."""
        if task.is_fresh and self._settings.deploy_precision == "auto":
            self._try_int8(task)
            examples = self._examples(self.embedder, task)
        embedder = self.embedder
        cache = RunCache(run.folder)
        embedder.load_scored(cache.get(_SCORED_FEATURES, embedder.graph.sha256))

        answered = self._inputs.answered_classes(task.number)
        scorer = task.scorer.keeping_series_whole(examples)
        scored = scorer.score(embedder, examples, self._precision, answered)
        misfiles = self._find_misfiles(task, examples, scored)

        cache.put(_SCORED_FEATURES, embedder.graph.sha256, embedder.dump_scored())
        self._precision = self._precision._replace(metrics={})  # they were of this task's trial
        digests = (photo.digest for photo in task.photos)
        fold_of = dict(zip(digests, scored.folds.tolist(), strict=False))
        return ValidatedModel(scored.candidate, misfiles, fold_of)

    def deployed_answers(
        self, run: Run, task: ClassifierTask, model: ValidatedModel
    ) -> Mapping[str | None, str | None]:
        """Return the deployed model's answers under the new model's folds, for an update's gate."""
        if not self._inputs.joint_tasks or any(photo.item for photo in task.photos):
            return {}
        deployed = run.results.deployed_task
        if deployed is None or recipe_of(deployed, self._settings).pooling != self.recipe.pooling:
            return {}
        first_widths = self.embedder.learned.part_widths[:1]
        return deployed_answers(run, deployed, task.photos, model.fold_of, first_widths)

    def save(self, run: Run, task: ClassifierTask, model: ValidatedModel) -> None:
        """Write the networks' graph and the task's checkpoint."""
        store_graph(run, self._graphs.load(self.recipe))
        write_checkpoint(
            run.checkpoint_file(task.number),
            self._inputs.catalog,
            self._inputs.labels_brought_by(task.number).stop,
            self.embedder.learned,
            self._precision.int8,
        )
        remember_folds(run, task.number, model.fold_of)

    def close(self) -> None:
        """Make room for the plots and for MLflow, which take as much memory as learning does."""
        self.embedder.graph.close()
        self._graphs.close()
        del self.embedder
        release_freed_memory()

    def _restore(self, run: Run) -> None:
        last = run.results.tasks[-1]
        self.recipe = recipe_of(last, self._settings)
        widths = part_widths_of(self._graphs.load(self.recipe))
        catalog = read_split(run, last.task)
        learned, int8 = read_checkpoint(run.checkpoint_file(last.task), catalog, widths)
        self._set_precision(precision_of_joint_task(int8, self._settings), learned)

    def _examples(self, embedder: Embedder, task: ClassifierTask) -> Examples:
        return embedder.learned.examples(task.photos, task.sorted_classes, self.recipe)

    def _find_misfiles(
        self, task: ClassifierTask, examples: Examples, scored: ScoredFit
    ) -> Misfiles:
        first = examples[0]
        photos = task.photos
        features = first.plain_features[:0]
        by_fold = None
        if task.held_out is None:
            by_fold = rivals_by_fold(scored.outcomes, scored.logits, first.labels, scored.folds)
        else:
            photos = [*photos, *task.held_out.photos]
            rows = self.embedder.plain_features(task.held_out.photos, task.held_out.rows)
            features = self.embedder.by_network(rows)[0]
        return find_misfiles(
            first, photos, task.sorted_classes, validation_features=features, by_fold=by_fold
        )

    def _verify_pixels(self, photos: Sequence[Photo]) -> int:
        """Verify the pixels that are about to be read. Return the number of passes that are due."""
        inputs = self._inputs
        passes = self.embedder.due_passes(photos)
        to_read = [*set(passes), *inputs.validation_photos]
        decode_photos(inputs.catalog.source, to_read, framing_of(inputs.settings))
        return len(passes)

    def _set_precision(
        self, precision: PrecisionChoice, learned: LearnedFeatures | None = None
    ) -> None:
        """Take features from this precision's graph from now on, in addition to those `learned`."""
        self._precision = precision
        fp32 = self._graphs.load(self.recipe)
        graph = precision.int8 or fp32
        graph.facts = fp32.facts  # a stored int8 graph need not state them
        self.embedder = Embedder(graph, self._inputs, self.recipe)
        if learned:
            self.embedder.learned = learned

    def _quantise_if_asked(self, photos: Sequence[Photo]) -> None:
        if self._settings.deploy_precision == "int8":
            fp32 = self._graphs.load(self.recipe)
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

        fp32 = self._graphs.load(self.recipe)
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
    names = DiscriminantSettings.model_fields
    relevant = {name: value for name, value in given.items() if name in names}
    if relevant != given:  # those of tuning have no effect, but a mistyped name must be refused
        from recil.training.method_lookup import find_method  # it loads torch

        find_method(settings.method).Settings.with_changes(given)
    if settings.augment == "rotate":
        relevant.setdefault("rotations", DEFAULT_ROTATIONS)
    validated = validate(DiscriminantSettings, relevant, noun="method setting")
    return validated.model_dump(exclude_unset=True)
