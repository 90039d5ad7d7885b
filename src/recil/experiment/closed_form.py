"""The learner whose model is a function of today's photos: their features, a fit, and a score.

It keeps no history. A photo that has been deleted, replaced or moved is simply not among the sums.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from recil import metric
from recil.config.presets import DEFAULT_ROTATIONS, FIXED_RECIPE
from recil.config.settings import DiscriminantSettings, Settings
from recil.data.bursts import number_bursts
from recil.data.class_order import natural_sort_key
from recil.data.folds import NEVER_HELD_OUT, Folds, assign_folds
from recil.data.framing import framing_of
from recil.data.photo import Photo
from recil.data.pixel_store import decode_photos, open_store
from recil.experiment.assessment import CHECKED_PHOTOS, Candidate
from recil.experiment.backbone_graph import BackboneGraphs, store_graph
from recil.experiment.cross_validating import cross_validated, deployed_answers, outputs_of
from recil.experiment.features import (
    Features,
    LearnedFeatures,
    read_checkpoint,
    write_checkpoint,
)
from recil.experiment.forecast.closed_form import forecast_closed_form
from recil.experiment.forecast.forecast import Stopwatch, TaskForecast
from recil.experiment.inputs import Inputs, decode_inputs, list_photos, warn_unless_pretrained
from recil.experiment.learner import Learner, Metered, TaskOutcome
from recil.experiment.precision import (
    CALIBRATION_PHOTOS,
    Precision,
    as_in_joint_task,
    in_fp32,
    in_int8,
    in_the_better,
)
from recil.experiment.recipe_search import Recipe
from recil.experiment.scored_photos import ModelOutputs, PhotoSets, ScoredPhotos, photo_sets
from recil.experiment.searching import Searching, given_recipe, recipe_of
from recil.models.cross_validation import Examples, Fit
from recil.models.discriminant import Floats, Solution, analysis_flops
from recil.models.export import Parts, linear_graph
from recil.models.graph import Graph
from recil.runs.cache import RunCache
from recil.runs.folder import INITIAL_WEIGHTS, Run
from recil.runs.split_file import read_split
from recil.runs.versions import has_checkpoint
from recil.support.errors import InputError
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
        folds, one_session = self._folds(sets.validation)
        searching = self._searching(photos, names, folds) if is_fresh else None
        is_int8 = is_fresh and inputs.settings.deploy_precision == "int8"
        if is_int8 and not searching:
            self._go_on_in(in_int8(*self._calibration(photos)))
        missing = [
            one
            for kind in (None, *self._recipe.ignored)
            for one in self._features.missing(photos, kind)
        ]
        # This verifies the pixels that are about to be read.
        decode_photos(
            catalog.source, [*{*missing}, *inputs.validation_photos], framing_of(inputs.settings)
        )

        progress.total, choice = progress.done + len(catalog.increments) - number, None
        with progress.stage(0.9, len(missing) * (2 if searching else 1), 0.1):
            with metered():
                if searching:
                    choice = searching.choice(progress.advance)
                    self._recipe = choice.recipe
                    self._go_on_in(in_fp32(), choice.features)
                    if is_int8:
                        self._go_on_in(in_int8(*self._calibration(photos)))
                self._features.learn(photos, progress.advance)
                examples = self._features.learned.examples(photos, names, self._recipe)
                _ = examples.fit.head
            flops, self._features.flops = self._features.flops, 0
            progress.describe("evaluation")
            if is_fresh and inputs.settings.deploy_precision == "auto":
                self._choose_precision(photos, names, sets.validation, folds)
                examples = self._features.learned.examples(photos, names, self._recipe)
            features = self._features
            features.add_scored(cache.get(_SCORED_FEATURES, features.graph.sha256))
            candidate = self._candidate(examples, photos, sets, folds, names, answered)
            cache.put(_SCORED_FEATURES, features.graph.sha256, features.scored_as_bytes())
        self._precision = self._precision._replace(metrics={})
        store_graph(run, self._graphs[self._recipe.pooling])

        head, (_, views, width) = examples.fit.head, examples.features.shape
        rows = len(photos) * views + sum(map(len, examples.shifts))
        metrics: dict[str, float] = {
            metric.FLOPS_TRAIN: flops + analysis_flops(rows, len(names), width),
            metric.MEMORY_EXEMPLARS: 0,
            metric.MODEL_PARAMS: features.graph.facts["parameters"]
            + head.weight.size
            + head.bias.size,
        }
        if choice:
            metrics |= choice.metrics | {
                metric.FLOPS_TRAIN: metrics[metric.FLOPS_TRAIN] + choice.flops
            }
            if len(folds) and not self._precision.int8:
                logits = choice.logits[folds != NEVER_HELD_OUT][:, [*map(names.index, answered)]]
                candidate = replace(
                    candidate, validated=candidate.validated._replace(logits=logits)
                )
        classes = catalog.classes[: inputs.labels_brought_by(number).stop]
        save = partial(
            write_checkpoint,
            catalog=catalog,
            class_count=len(classes),
            learned=features.learned,
            head=_in_order(head, names, classes),
            int8=self._precision.int8,
        )
        before = (
            deployed_answers(run, photos, folds, features)
            if inputs.joint_tasks and not any(one.item for one in photos)
            else {}
        )
        return TaskOutcome(
            replace(candidate, one_session=one_session),
            metrics,
            save,
            deployed_answers=before,
            recipe=self._recipe.model_dump(),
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

    def _searching(
        self, photos: Sequence[Photo], names: list[str], folds: NDArray[np.int64]
    ) -> Searching | None:
        inputs = self.inputs
        if inputs.settings.effort not in _SEARCHING or len(names) < 2:
            return None
        if not len(folds):  # the search must not see the validation photos
            bursts = number_bursts(
                photos,
                open_store(framing_of(inputs.settings)),
                [inputs.rows[one.file] for one in photos],
            )
            folds = np.array(self._assigned(photos, bursts).numbers)
        if len({*folds[folds != NEVER_HELD_OUT]}) < 2:
            return None
        return Searching(inputs, self._graphs, self._recipe, photos, names, folds)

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
        self,
        photos: Sequence[Photo],
        names: list[str],
        scored: ScoredPhotos,
        folds: NDArray[np.int64],
    ) -> None:
        tried = {}

        def accuracy_with(int8: Graph | None) -> float:
            own = tried[int8] = (
                Features(int8, self.inputs, self._recipe) if int8 else self._features
            )
            own.learn(photos, lambda _: None)
            examples = own.learned.examples(photos, names, self._recipe)
            return self._validated(own, examples, scored, folds, names).accuracy(names)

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

    def _assigned(self, photos: Sequence[Photo], bursts: Sequence[int]) -> Folds:
        taken_s = {one.file: math.nan if one.taken_s is None else one.taken_s for one in photos}
        return assign_folds(photos, taken_s, bursts, self.inputs.settings.split)

    def _folds(self, scored: ScoredPhotos) -> tuple[NDArray[np.int64], list[str]]:
        """Return each photo's fold, if any, and the classes scored on their own session."""
        catalog = self.inputs.catalog
        if not catalog.is_cross_validated:
            return np.empty(0, np.int64), catalog.one_session
        folds = self._assigned(scored.photos, scored.bursts)
        if max(folds.numbers) == NEVER_HELD_OUT:
            raise InputError(
                "The model could not be checked: each class has one item, or copies of one photo.",
                "Add other photos.",
            )
        return np.array(folds.numbers), [] if catalog.source.synthetic else folds.one_session

    def _candidate(
        self,
        examples: Examples,
        photos: Sequence[Photo],
        sets: PhotoSets,
        folds: NDArray[np.int64],
        names: list[str],
        answered: list[str],
    ) -> Candidate:
        """Return the model, which is fitted to the sorted `names`. Its logits follow `answered`."""
        features, fit = self._features, examples.fit
        head, order = _in_order(fit.head, names, answered), [*map(names.index, answered)]

        def reordered(outputs: ModelOutputs) -> ModelOutputs:
            return outputs._replace(logits=outputs.logits[:, order])

        validated = reordered(self._validated(features, examples, sets.validation, folds, names))
        tested, for_threshold = (
            reordered(self._outputs(fit, features, one, names)) if one.photos else None
            for one in sets[1:]
        )
        facts, graph = features.graph.facts, linear_graph(head.weight, head.bias)
        novelty = fit.novelty if self.inputs.settings.unknown else None
        parts = Parts(
            facts["mean"], facts["std"], features.graph, graph, 2 * head.weight.size, novelty
        )
        pixels = features.some_pixels(photos, CHECKED_PHOTOS)
        check = pixels, head.logits(features.graph(features.images(pixels))[0])
        return Candidate(parts, self._precision, validated, tested, for_threshold, check, ())

    def _validated(
        self,
        features: Features,
        examples: Examples,
        scored: ScoredPhotos,
        folds: NDArray[np.int64],
        names: Sequence[str],
    ) -> ModelOutputs:
        if len(folds):
            return cross_validated(examples, scored, folds, self.inputs.settings.unknown)
        return self._outputs(examples.fit, features, scored, names)

    def _outputs(
        self, fit: Fit, features: Features, scored: ScoredPhotos, names: Sequence[str]
    ) -> ModelOutputs:
        labels = scored.labels_among(names) if self.inputs.settings.unknown else None
        return outputs_of(fit, features.plain(scored.photos, scored.rows), scored, labels)


def _in_order(head: Solution, names: Sequence[str], wanted: Sequence[str]) -> Solution:
    """Return the head with a row for each `wanted` class. One that it lacks is never answered."""
    places = [names.index(name) if name in names else -1 for name in wanted]
    weight, bias = np.pad(head.weight, ((0, 1), (0, 0))), np.append(head.bias, np.float32(-np.inf))
    return head._replace(weight=weight[places], bias=bias[places])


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
