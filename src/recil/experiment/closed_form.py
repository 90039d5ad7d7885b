"""The learner whose model is a function of today's photos: their features, a fit, and a score.

It keeps no history. A photo that has been deleted, replaced or moved is simply not among the sums.
"""

from collections.abc import Sequence
from functools import partial
from importlib import metadata
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from recil import metric
from recil.config.presets import DEFAULT_ROTATIONS, FIXED_RECIPE
from recil.config.settings import DiscriminantSettings, Settings
from recil.data.bursts import stored_bursts
from recil.data.class_order import natural_sort_key
from recil.data.folds import NEVER_HELD_OUT, assign_folds
from recil.data.framing import framing_of
from recil.data.photo import Photo
from recil.data.pixel_store import decode_photos, open_store
from recil.experiment.backbone_graph import BackboneGraphs, store_graph
from recil.experiment.cross_validating import deployed_answers
from recil.experiment.features import (
    Features,
    LearnedFeatures,
    read_checkpoint,
    write_checkpoint,
)
from recil.experiment.fit_scorer import FitScorer, in_order
from recil.experiment.forecast.closed_form import forecast_closed_form
from recil.experiment.forecast.forecast import Stopwatch, TaskForecast
from recil.experiment.inputs import Inputs, decode_inputs, list_photos, warn_unless_pretrained
from recil.experiment.learner import Learner, Metered, TaskOutcome
from recil.experiment.misfiles import find_misfiles
from recil.experiment.precision import (
    CALIBRATION_PHOTOS,
    Precision,
    as_in_joint_task,
    in_fp32,
    in_int8,
    in_the_better,
)
from recil.experiment.recipe_search import Recipe
from recil.experiment.scored_photos import ScoredPhotos, photo_sets
from recil.experiment.searching import Choice, Searching, given_recipe, recipe_of
from recil.models.cross_validation import Examples
from recil.models.discriminant import Floats, analysis_flops
from recil.models.graph import Graph
from recil.runs.cache import RunCache
from recil.runs.folder import INITIAL_WEIGHTS, Run
from recil.runs.split_file import read_split
from recil.runs.versions import has_checkpoint
from recil.support.files import write_file
from recil.support.heap import release_freed_memory
from recil.support.host import usable_cores
from recil.support.logs import log
from recil.support.progress import Progress
from recil.support.validation import validate

_SCORED_FEATURES = "scored-features"
_SEARCHING = ("normal", "high")


class ClosedFormLearner(Learner):
    computing = "cpu, ONNX Runtime"

    def __init__(self, inputs: Inputs, graphs: BackboneGraphs, stored: Run | None = None) -> None:
        self.inputs, self._graphs, self._stored = inputs, graphs, stored
        self._recipe, self._precision = _starting_recipe(inputs.settings), in_fp32()
        self._features: Features

    @staticmethod
    def keeps_features(run: Run, settings: Settings) -> bool:
        last = run.results.tasks[-1]
        is_as_before = settings.deploy_precision == last.precision == "fp32"
        return (
            is_as_before
            and settings.effort == run.results.recipe.effort
            and has_checkpoint(run, last)
        )

    @classmethod
    def for_new_run(cls, settings: Settings) -> Self:
        if settings.device.startswith("cuda"):
            log.warning("layer-lda runs on the CPU, unless you give --validation split")
        resolved = {"method_settings": _method_settings(settings), "precision": "fp32"}
        settings, catalog = list_photos(settings.model_copy(update=resolved), keeps_exemplars=False)
        warn_unless_pretrained(settings)
        graphs = BackboneGraphs(settings)
        graphs[_starting_recipe(settings).pooling]  # refuses a backbone before any decoding
        return cls(decode_inputs(settings, catalog), graphs)

    @classmethod
    def for_stored_run(cls, run: Run, inputs: Inputs) -> Self:
        return cls(inputs, BackboneGraphs(inputs.settings, run), run)

    def environment(self) -> dict[str, Any]:
        version = metadata.version("onnxruntime")
        return {"onnxruntime": version, "device": "cpu", "threads": usable_cores()}

    def backbone_licence(self) -> str | None:
        return self._graphs.licence

    def store_backbone(self, run: Run) -> None:
        write_file(run.folder / INITIAL_WEIGHTS, self._graphs.weights)

    # The matrices are small, so further threads would mostly spin.
    @threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
    def learn(
        self, run: Run, number: int, is_joint: bool, metered: Metered, progress: Progress
    ) -> TaskOutcome:
        inputs, cache, catalog = self.inputs, RunCache(run.folder), self.inputs.catalog
        answered = [catalog.classes[label] for label in inputs.answered_labels(number)]
        # Sorted, so that not even rounding depends on the order in which the photos arrived.
        names, photos = sorted(answered, key=natural_sort_key), self._training_photos(answered)
        is_fresh = self._start(is_joint, photos)
        scored = photos if catalog.is_cross_validated else inputs.validation_photos
        sets = photo_sets(inputs, scored, cache).of_classes(names)
        scorer = FitScorer(inputs, photos, sets, names)
        searching = self._searching(photos, names, sets.validation) if is_fresh else None
        is_int8 = is_fresh and inputs.settings.deploy_precision == "int8"
        if is_int8 and not searching:
            self._go_on_in(in_int8(*self._calibration(photos)))
        passes = self._verify_pixels(photos) * (2 if searching else 1)

        progress.total = progress.done + len(catalog.increments) - number
        with progress.stage(0.9, passes, 0.1):
            with metered():
                choice = self._choose(searching, photos, is_int8, progress) if searching else None
                self._features.learn(photos, progress.advance)
                examples = self._features.learned.examples(photos, names, self._recipe)
                _ = examples.fit.head
            metrics = self._metrics(examples, choice)
            progress.describe("evaluation")
            if is_fresh and inputs.settings.deploy_precision == "auto":
                self._choose_precision(photos, names, scorer)
                examples = self._features.learned.examples(photos, names, self._recipe)
            features = self._features
            features.add_scored(cache.get(_SCORED_FEATURES, features.graph.sha256))
            candidate = scorer.candidate(features, examples, self._precision, answered, choice)
            held_out = None if catalog.is_cross_validated else sets.validation
            misfiles = find_misfiles(
                examples, photos, names, features, held_out, scorer.logits_by_fold
            )
            cache.put(_SCORED_FEATURES, features.graph.sha256, features.scored_as_bytes())
        self._precision = self._precision._replace(metrics={})
        store_graph(run, self._graphs[self._recipe.pooling])

        classes = catalog.classes[: inputs.labels_brought_by(number).stop]
        save = partial(
            write_checkpoint,
            catalog=catalog,
            class_count=len(classes),
            learned=features.learned,
            head=in_order(examples.fit.head, names, classes),
            int8=self._precision.int8,
        )
        is_paired = inputs.joint_tasks and not any(one.item for one in photos)
        return TaskOutcome(
            candidate,
            metrics,
            save,
            recipe=self._recipe.model_dump(),
            deployed_answers=deployed_answers(run, photos, scorer.folds, features)
            if is_paired
            else {},
            misfiled=misfiles.photos,
            accuracy_left_out=misfiles.accuracy_by_class,
        )

    def forecast(self, first: int, stopwatch: Stopwatch) -> list[TaskForecast]:
        inputs, catalog = self.inputs, self.inputs.catalog
        is_fresh = self._start(inputs.is_joint(first), catalog.train)
        searches = is_fresh and inputs.settings.effort in _SEARCHING
        return forecast_closed_form(inputs, self._features, first, searches, stopwatch)

    def finish(self) -> None:
        """Make room for the plots and for MLflow, which take as much memory as learning does."""
        self._features.graph.close()
        self._graphs.close()
        del self._features
        release_freed_memory()

    def _start(self, is_joint: bool, photos: Sequence[Photo]) -> bool:
        """Get the task's recipe and features ready. Return whether it starts from the pixels."""
        (run, self._stored), settings = (self._stored, None), self.inputs.settings
        last = run.results.tasks[-1] if run and run.results.tasks else None
        has_pixels = all(photo.file in self.inputs.rows for photo in photos)
        if is_joint and has_pixels:
            self._recipe = _starting_recipe(settings)
            pooling = self._graphs[self._recipe.pooling].facts["pooling"]
            self._recipe = self._recipe.model_copy(update={"pooling": pooling})
            self._go_on_in(in_fp32())
        elif run and last:
            if is_joint:
                log.warning("some learned photos are gone, so the model keeps its recipe")
            self._recipe = recipe_of(last, settings)
            widths = self._graphs[self._recipe.pooling].facts["part_widths"]
            path, then = run.checkpoint_file(last.task), read_split(run, last.task)
            learned, int8 = read_checkpoint(path, then, widths)
            self._go_on_in(as_in_joint_task(int8, settings), learned)
        return is_joint and has_pixels

    def _verify_pixels(self, photos: Sequence[Photo]) -> int:
        """Verify the pixels that are about to be read. Return the number of passes that are due."""
        kinds, inputs = (None, *self._recipe.ignored), self.inputs
        missing = [one for kind in kinds for one in self._features.missing(photos, kind)]
        due = [*{*missing}, *inputs.validation_photos]
        decode_photos(inputs.catalog.source, due, framing_of(inputs.settings))
        return len(missing)

    def _choose(
        self, searching: Searching, photos: Sequence[Photo], is_int8: bool, progress: Progress
    ) -> Choice:
        choice = searching.choice(progress.advance)
        self._recipe = choice.recipe
        self._go_on_in(in_fp32(), choice.features)
        if is_int8:
            self._go_on_in(in_int8(*self._calibration(photos)))
        return choice

    def _metrics(self, examples: Examples, choice: Choice | None) -> dict[str, float]:
        features, head, (photos, views, width) = (
            self._features,
            examples.fit.head,
            examples.features.shape,
        )
        rows = photos * views + sum(map(len, examples.shifts))
        flops, features.flops = features.flops + analysis_flops(rows, examples.classes, width), 0
        return {
            metric.FLOPS_TRAIN: flops + (choice.flops if choice else 0),
            metric.MEMORY_EXEMPLARS: 0,
            metric.MODEL_PARAMS: features.graph.facts["parameters"]
            + head.weight.size
            + head.bias.size,
            **(choice.metrics if choice else {}),
        }

    def _searching(
        self, photos: Sequence[Photo], names: list[str], scored: ScoredPhotos
    ) -> Searching | None:
        inputs = self.inputs
        if inputs.settings.effort not in _SEARCHING or len(names) < 2:
            return None
        bursts = scored.bursts
        if not inputs.catalog.is_cross_validated:  # the search must not see the validation photos
            bursts, _ = stored_bursts(photos, open_store(framing_of(inputs.settings)), inputs.rows)
        folds = np.array(assign_folds(photos, bursts, inputs.settings.split).numbers)
        if len({*folds[folds != NEVER_HELD_OUT]}) < 2:
            return None
        return Searching(inputs, self._graphs, self._recipe, photos, names, folds, bursts)

    def _go_on_in(self, precision: Precision, learned: LearnedFeatures | None = None) -> None:
        self._precision, fp32 = precision, self._graphs[self._recipe.pooling]
        graph = precision.int8 or fp32
        graph.facts = fp32.facts  # a stored int8 graph need not state them
        self._features = Features(graph, self.inputs, self._recipe)
        self._features.learned = learned or self._features.learned

    def _calibration(self, photos: Sequence[Photo]) -> tuple[Graph, Floats]:
        pixels = self._features.some_pixels(photos, CALIBRATION_PHOTOS)
        return self._graphs[self._recipe.pooling], self._features.images(pixels)

    def _choose_precision(
        self, photos: Sequence[Photo], names: list[str], scorer: FitScorer
    ) -> None:
        tried = {}

        def accuracy_with(int8: Graph | None) -> float:
            own = tried[int8] = (
                Features(int8, self.inputs, self._recipe) if int8 else self._features
            )
            own.learn(photos, lambda _: None)
            examples = own.learned.examples(photos, names, self._recipe)
            return scorer.accuracy(own, examples)

        self._precision = in_the_better(*self._calibration(photos), accuracy_with)
        self._features = tried.get(self._precision.int8, self._features)

    def _training_photos(self, classes: Sequence[str]) -> list[Photo]:
        """Return the photos of `classes` in a fixed order, with a class's copies counted once."""
        wanted = set(classes)
        photos = sorted(
            (photo for photo in self.inputs.catalog.train if photo.class_name in wanted),
            key=lambda one: (natural_sort_key(one.class_name), natural_sort_key(one.file)),
        )
        firsts = {(one.class_name, one.digest): one for one in reversed(photos)}
        return [one for one in photos if firsts[one.class_name, one.digest] is one]


def _starting_recipe(settings: Settings) -> Recipe:
    return Recipe.model_validate((FIXED_RECIPE if settings.effort else {}) | given_recipe(settings))


def _method_settings(settings: Settings) -> dict[str, Any]:
    """Return the method's settings that were given and matter here. The rest may be chosen."""
    given = {name.lower(): value for name, value in settings.method_settings.items()}
    own = {name: given[name] for name in given.keys() & DiscriminantSettings.model_fields}
    if own != given:  # those of tuning have no effect, but a mistyped name must be refused
        from recil.experiment.method_lookup import find_method

        find_method(settings.method).Settings.with_changes(given)
    turned = {"rotations": DEFAULT_ROTATIONS} if settings.augment == "rotate" else {}
    return validate(DiscriminantSettings, turned | own, noun="method setting").model_dump(
        exclude_unset=True
    )
