"""The learner whose model is a function of today's photos: their features, a fit, and a score.

It keeps no history. A photo that has been deleted, replaced or moved is simply not among the sums.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from recil import metric
from recil.config.presets import DEFAULT_ROTATIONS
from recil.config.settings import DiscriminantSettings, Settings
from recil.data.class_order import natural_sort_key
from recil.data.folds import NEVER_HELD_OUT, assign_folds
from recil.data.framing import framing_of
from recil.data.photo import Photo
from recil.data.pixel_store import decode_photos, open_store
from recil.experiment.assessment import CHECKED_PHOTOS, Candidate
from recil.experiment.backbone_graph import (
    ExportedBackbone,
    new_backbone,
    store_graph,
    stored_graph,
)
from recil.experiment.features import ByDigest, Features, read_checkpoint, write_checkpoint
from recil.experiment.forecast.forecast import Stopwatch, TaskForecast
from recil.experiment.inputs import Inputs, decode_inputs, list_photos, warn_unless_pretrained
from recil.experiment.learner import Learner, Metered, TaskOutcome
from recil.experiment.precision import (
    CALIBRATION_PHOTOS,
    Precision,
    as_in_joint_task,
    evenly_spaced,
    in_fp32,
    in_int8,
    in_the_better,
)
from recil.experiment.scored_photos import ModelOutputs, PhotoSets, ScoredPhotos, photo_sets
from recil.models.cross_validation import Examples, Fit
from recil.models.discriminant import Floats, Solution, analysis_flops
from recil.models.export import Parts, linear_graph
from recil.models.graph import Graph
from recil.runs.cache import RunCache
from recil.runs.folder import Run
from recil.runs.split_file import read_split
from recil.runs.versions import has_checkpoint
from recil.support.errors import InputError
from recil.support.heap import release_freed_memory
from recil.support.host import peak_memory_bytes, usable_cores
from recil.support.logs import log
from recil.support.progress import Progress
from recil.support.validation import validate

_SCORED_FEATURES = "scored-features"
_TIMED_PHOTOS = 16


class ClosedFormLearner(Learner):
    computing = "cpu, ONNX Runtime"

    def __init__(
        self, inputs: Inputs, backbone: ExportedBackbone, stored: Run | None = None
    ) -> None:
        self.inputs, self._backbone, self._stored = inputs, backbone, stored
        names = DiscriminantSettings.model_fields
        own = {name: one for name, one in inputs.settings.method_settings.items() if name in names}
        self._settings = DiscriminantSettings(**own)
        self._facts = backbone.graph.facts
        self._features = self._features_of(backbone.graph)
        self._precision = in_fp32()

    @staticmethod
    def keeps_features(run: Run, settings: Settings) -> bool:
        last = run.results.tasks[-1]
        return settings.deploy_precision == last.precision == "fp32" and has_checkpoint(run, last)

    @classmethod
    def for_new_run(cls, settings: Settings) -> Self:
        if settings.device.startswith("cuda"):
            log.warning("layer-lda runs on the CPU, unless you give --validation split")
        resolved = {"method_settings": _method_settings(settings), "precision": "fp32"}
        settings, catalog = list_photos(settings.model_copy(update=resolved), keeps_exemplars=False)
        warn_unless_pretrained(settings)
        backbone = new_backbone(settings)
        return cls(decode_inputs(settings, catalog), backbone)

    @classmethod
    def for_stored_run(cls, run: Run, inputs: Inputs) -> Self:
        return cls(inputs, ExportedBackbone(stored_graph(run), b""), run)

    def environment(self) -> dict[str, Any]:
        version = metadata.version("onnxruntime")
        return {"onnxruntime": version, "device": "cpu", "threads": usable_cores()}

    def store_backbone(self, run: Run) -> None:
        self._backbone.store_in(run)

    # The matrices are small, so further threads would mostly spin.
    @threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
    def learn(
        self, run: Run, number: int, is_joint: bool, metered: Metered, progress: Progress
    ) -> TaskOutcome:
        inputs, cache, catalog = self.inputs, RunCache(run.folder), self.inputs.catalog
        store_graph(run, self._backbone.graph)
        self._restore(is_joint)
        answered = [catalog.classes[label] for label in inputs.answered_labels(number)]
        # Sorted, so that not even rounding depends on the order in which the photos arrived.
        names, photos = sorted(answered, key=natural_sort_key), self._training_photos(answered)
        scored = photos if catalog.is_cross_validated else inputs.validation_photos
        sets = photo_sets(inputs, scored, cache).of_classes(names)
        folds, one_session = self._folds(sets.validation)
        if is_joint and inputs.settings.deploy_precision != "fp32":
            is_asked = inputs.settings.deploy_precision == "int8"
            self._go_on_in(in_int8(*self._calibration(photos)) if is_asked else in_fp32())
        missing = self._features.missing(photos)
        # This verifies the pixels that are about to be read.
        decode_photos(
            catalog.source, missing + inputs.validation_photos, framing_of(inputs.settings)
        )

        progress.total = progress.done + len(catalog.increments) - number
        with progress.stage(0.9, len(missing), 0.1):
            with metered():
                self._features.learn(missing, inputs.rows, progress.advance)
                examples = self._examples(self._features.learned, photos, names)
                _ = examples.fit.head
            progress.describe("evaluation")
            if is_joint and inputs.settings.deploy_precision == "auto":
                self._choose_precision(photos, names, sets.validation, folds)
                examples = self._examples(self._features.learned, photos, names)
            features = self._features
            features.add_scored(cache.get(_SCORED_FEATURES, features.graph.sha256))
            candidate = self._candidate(examples, photos, sets, folds, names, answered)
            cache.put(_SCORED_FEATURES, features.graph.sha256, features.scored_as_bytes())
        self._precision = self._precision._replace(metrics={})

        facts, views, head = self._facts, self._settings.views, examples.fit.head
        metrics = {
            metric.FLOPS_TRAIN: len(missing) * views * facts["training_flops"]
            + analysis_flops(len(photos) * views, len(names), features.width),
            metric.MEMORY_EXEMPLARS: 0,
            metric.MODEL_PARAMS: facts["parameters"] + head.weight.size + head.bias.size,
        }
        classes = catalog.classes[: inputs.labels_brought_by(number).stop]
        save = partial(
            write_checkpoint,
            catalog=catalog,
            class_count=len(classes),
            learned=features.learned,
            head=_in_order(head, names, classes),
            int8=self._precision.int8,
        )
        before = self._deployed_answers(run, photos, folds) if inputs.joint_tasks else {}
        return TaskOutcome(
            replace(candidate, one_session=one_session), metrics, save, deployed_answers=before
        )

    def forecast(self, first: int, stopwatch: Stopwatch) -> list[TaskForecast]:
        inputs, catalog, views = self.inputs, self.inputs.catalog, self._settings.views
        self._restore(inputs.is_joint(first))
        here = [photo for photo in catalog.photos if photo.file in inputs.rows]
        timed = [here[at] for at in evenly_spaced(_TIMED_PHOTOS, len(here))]
        features, forecasts = self._features, []
        each_s = stopwatch.repeatedly(lambda: [*features.computed(timed, inputs.rows)]) / len(timed)
        rows = np.stack([*features.computed(timed, inputs.rows)])
        trial = Examples(rows, np.arange(len(rows)) % 2, 2, self._facts["part_widths"], 0.1)
        solving_s, counted = stopwatch.once(lambda: trial.fit.head), set(features.learned)
        held_out = [*inputs.validation_photos, *(inputs.test.photos if inputs.test else ())]
        model_bytes = len(features.graph.content) + 4 * features.width**2 * inputs.settings.unknown
        for number in range(first, len(catalog.increments)):
            classes = set(catalog.classes[: inputs.labels_brought_by(number).stop])
            train, scored = (
                {one.digest for one in photos if one.class_name in classes}
                for photos in (catalog.train, held_out)
            )
            features_bytes = 4 * len(train) * views * features.width
            kept = min(number + 1, inputs.settings.keep_models + 1)
            forecasts.append(
                TaskForecast(
                    task=number,
                    is_joint=inputs.is_joint(number),
                    classes=len(classes),
                    train_s=len(train - counted) * views * each_s + solving_s,
                    overhead_s=len(scored - counted) * each_s + 10 * solving_s,
                    memory_bytes=peak_memory_bytes() + 3 * features_bytes + 4 * model_bytes,
                    disk_bytes=(4 + kept) * model_bytes + kept * features_bytes,
                )
            )
            counted |= train | scored
        return forecasts

    def finish(self) -> None:
        """Make room for the plots and for MLflow, which take as much memory as learning does."""
        self._features.graph.close()
        del self._features, self._backbone
        release_freed_memory()

    def _restore(self, is_joint: bool) -> None:
        """Take over the features of a stored run's last task, unless they must be made anew."""
        (run, self._stored), settings = (self._stored, None), self.inputs.settings
        if run and run.results.tasks and (self.keeps_features(run, settings) or not is_joint):
            last = len(run.results.tasks) - 1
            learned, int8 = read_checkpoint(run.checkpoint_file(last), read_split(run, last))
            self._go_on_in(as_in_joint_task(int8, settings))
            self._features.learned = learned

    def _features_of(self, graph: Graph) -> Features:
        return Features(graph, self._facts, self.inputs, self._settings)

    def _go_on_in(self, precision: Precision) -> None:
        self._precision, graph = precision, precision.int8 or self._backbone.graph
        if graph is not self._features.graph:
            self._features = self._features_of(graph)

    def _calibration(self, photos: Sequence[Photo]) -> tuple[Graph, Floats]:
        some = [photos[at] for at in evenly_spaced(CALIBRATION_PHOTOS, len(photos))]
        pixels = self._features.pixels(some, self.inputs.rows)
        return self._backbone.graph, self._features.images(pixels)

    def _choose_precision(
        self,
        photos: Sequence[Photo],
        names: list[str],
        scored: ScoredPhotos,
        folds: NDArray[np.int64],
    ) -> None:
        tried = {}

        def accuracy_with(int8: Graph | None) -> float:
            own = tried[int8] = self._features_of(int8) if int8 else self._features
            own.learn(photos, self.inputs.rows, lambda _: None)
            examples = self._examples(own.learned, photos, names)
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

    def _examples(
        self, learned: ByDigest, photos: Sequence[Photo], names: Sequence[str]
    ) -> Examples:
        rows = np.stack([learned[photo.digest] for photo in photos])
        labels = ScoredPhotos(photos, {}, ()).labels_among(names)
        widths = self._facts["part_widths"]
        return Examples(rows, labels, len(names), widths, self._settings.shrinkage)

    def _folds(self, scored: ScoredPhotos) -> tuple[NDArray[np.int64], list[str]]:
        """Return each photo's fold, if any, and the classes scored on their own session."""
        inputs, catalog = self.inputs, self.inputs.catalog
        if not catalog.is_cross_validated:
            return np.empty(0, np.int64), catalog.one_session
        times_s = open_store(framing_of(inputs.settings)).capture_times_s()
        taken_s = {file: float(times_s[row]) for file, row in inputs.rows.items()}
        folds = assign_folds(scored.photos, taken_s, scored.bursts, inputs.settings.split)
        if max(folds.numbers) == NEVER_HELD_OUT:
            raise InputError(
                "The model could not be checked: each class has only copies of one photo.",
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
        features, fit, rows = self._features, examples.fit, self.inputs.rows
        head, order = _in_order(fit.head, names, answered), [*map(names.index, answered)]

        def reordered(outputs: ModelOutputs) -> ModelOutputs:
            return outputs._replace(logits=outputs.logits[:, order])

        validated = reordered(self._validated(features, examples, sets.validation, folds, names))
        tested, for_threshold = (
            reordered(self._outputs(fit, features.plain(one.photos, one.rows), one, names))
            if one.photos
            else None
            for one in sets[1:]
        )
        facts, graph = self._facts, linear_graph(head.weight, head.bias)
        novelty = fit.novelty if self.inputs.settings.unknown else None
        parts = Parts(
            facts["mean"], facts["std"], features.graph, graph, 2 * head.weight.size, novelty
        )
        here = [one for one in (*photos, *sets.validation.photos) if one.file in rows]
        checked = [here[at] for at in evenly_spaced(CHECKED_PHOTOS, len(here))]
        pixels = features.pixels(checked, rows)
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
        if not len(folds):
            rows = features.plain(scored.photos, scored.rows)
            return self._outputs(examples.fit, rows, scored, names)
        places, by_fold = [], []
        for is_out, fit in examples.fits_without_each(folds):
            places.append(np.flatnonzero(is_out))
            by_fold.append(
                self._outputs(fit, examples.features[is_out, 0], scored.where(is_out), names)
            )
        order = np.concatenate(places).argsort()
        _, *columns = zip(*by_fold, strict=True)
        joined = (None if own[0] is None else np.concatenate(own)[order] for own in columns)
        return ModelOutputs(scored.where(folds != NEVER_HELD_OUT), *joined)  # type: ignore[arg-type]

    def _outputs(
        self, fit: Fit, rows: Floats, scored: ScoredPhotos, names: Sequence[str]
    ) -> ModelOutputs:
        if not self.inputs.settings.unknown:
            return ModelOutputs(scored, fit.head.logits(rows))
        if_unlearned = fit.novelty.scores_if_unlearned(rows, scored.labels_among(names))
        return ModelOutputs(scored, fit.head.logits(rows), fit.novelty.scores(rows), if_unlearned)

    def _deployed_answers(
        self, run: Run, today: Sequence[Photo], folds: NDArray[np.int64]
    ) -> dict[str | None, str]:
        """Cross-validate the deployed model under today's folds, so that the two are comparable."""
        deployed, answers = run.results.deployed_task, dict[str | None, str]()
        if not (len(folds) and deployed and has_checkpoint(run, deployed)):
            return answers
        with suppress(InputError):  # its split is lost, so its stored answers must do
            then = read_split(run, deployed.task)
            learned, _ = read_checkpoint(run.checkpoint_file(deployed.task), then)
            names = [name for name in then.classes if name not in then.retired]
            photos = [
                *{
                    (one.class_name, one.digest): one
                    for one in then.train
                    if one.class_name in names
                }.values()
            ]
            examples = self._examples(learned, photos, names)
            fold_of = {one.digest: fold for one, fold in zip(today, folds, strict=True)}
            own = _filled([fold_of.get(one.digest) for one in photos], examples)
            for is_out, fit in examples.fits_without_each(own):
                best = fit.head.logits(examples.features[is_out, 0]).argmax(1)
                digests = (photos[at].digest for at in np.flatnonzero(is_out))
                answers.update(zip(digests, (names[label] for label in best), strict=True))
        return answers


def _filled(folds: Sequence[int | None], examples: Examples) -> NDArray[np.int64]:
    """Give each deleted photo the fold of the most similar photo that its class still has."""
    has_fold, rows = np.array([fold is not None for fold in folds]), examples.features[:, 0]
    filled = np.array([NEVER_HELD_OUT if fold is None else fold for fold in folds])
    for at in np.flatnonzero(~has_fold):
        if len(others := np.flatnonzero(has_fold & (examples.labels == examples.labels[at]))):
            filled[at] = filled[others[np.square(rows[others] - rows[at]).sum(1).argmin()]]
    return filled


def _in_order(head: Solution, names: Sequence[str], wanted: Sequence[str]) -> Solution:
    """Return the head with a row for each `wanted` class. One that it lacks is never answered."""
    places = [names.index(name) if name in names else -1 for name in wanted]
    weight, bias = np.pad(head.weight, ((0, 1), (0, 0))), np.append(head.bias, np.float32(-np.inf))
    return head._replace(weight=weight[places], bias=bias[places])


def _method_settings(settings: Settings) -> dict[str, Any]:
    """Return all the method's settings that matter here, with their defaults."""
    given = {name.lower(): value for name, value in settings.method_settings.items()}
    own = {name: given[name] for name in given.keys() & DiscriminantSettings.model_fields}
    if own != given:  # those of tuning have no effect, but a mistyped name must be refused
        from recil.experiment.method_lookup import find_method

        find_method(settings.method).Settings.with_changes(given)
    turned = {"rotations": DEFAULT_ROTATIONS} if settings.augment == "rotate" else {}
    return validate(DiscriminantSettings, turned | own, noun="method setting").model_dump()
