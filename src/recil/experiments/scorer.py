"""Runs a method's network over the photos that judge it, and fits its novelty score."""

import numpy as np
import torch
from torch import Tensor

from recil import metric
from recil.data.disturbances import disturbed
from recil.data.framing import framing_of
from recil.experiments.extractors import ExtractorForms
from recil.experiments.network_runner import NetworkRunner
from recil.inference.candidate import CHECKED_PHOTOS, RELIT_PHOTOS, Candidate
from recil.inference.export import ModelParts, export_failure
from recil.inference.extractor import Extractor, ExtractorOutputs, output_and_depths
from recil.inference.precision import PrecisionChoice, evenly_spaced
from recil.inference.scored_photos import ModelOutputs, PhotoSets, ScoredPhotos
from recil.learning.method import Method
from recil.models.all_depths import AllDepths
from recil.models.discriminant import DiscriminantSums
from recil.models.graph import Graph
from recil.models.heads import NearestMeanHead
from recil.models.merged_labels import class_logits
from recil.models.novelty import NOVELTY_SHRINKAGE, Novelty
from recil.models.rows import Floats
from recil.training.loader import ImageLoader
from recil.training.setup import ExperimentSetup

_NOVELTY_PHOTOS_PER_CLASS = 20


class MethodScorer:
    """Scores a method after task `number`, on the classes that its model answers by then."""

    def __init__(
        self, setup: ExperimentSetup, train_loader: ImageLoader, photo_sets: PhotoSets, number: int
    ) -> None:
        self._setup = setup
        self._labels_by_class = setup.method_labels_by_class(number)
        self._class_names = setup.answered_classes(number)
        self._photo_sets = photo_sets.of_classes(self._class_names)
        self._train_loader = train_loader
        self._val_loader = setup.loader(self._photo_sets.validation.photos, setup.rows)

    def accuracy(self, runner: NetworkRunner) -> float:
        """Return the top-1 accuracy on the validation photos."""
        outputs = self._outputs(runner, self._photo_sets.validation, novelty=None)
        return outputs.accuracy(self._class_names)

    @torch.no_grad()
    def candidate(
        self,
        method: Method,
        extractors: ExtractorForms,
        precision: PrecisionChoice,
        has_grown: bool,
    ) -> Candidate:
        """Return the method's model. A teacher is scored only if it `has_grown` in this task."""
        setup = self._setup
        sets = self._photo_sets
        method.eval()
        runner = extractors.runner(method, precision.int8)
        novelty = self._fit_novelty(method, runner) if setup.settings.unknown else None

        validated = self._outputs(runner, sets.validation, novelty)
        one_session_classes = setup.catalog.one_session
        if novelty and any(name in one_session_classes for name in self._class_names):
            scores = self._novelty_in_other_light(method, novelty)
            validated = validated._replace(novelty_if_disturbed=scores)
        tested = self._outputs_if_any(runner, sets.test, novelty)
        for_threshold = self._outputs_if_any(runner, sets.for_threshold, novelty)

        graph = precision.int8
        if not graph and (extractors.is_reusable or setup.settings.deploy_precision != "fp32"):
            graph = extractors.fp32  # it has been exported already, or will be needed again
        parts = self._export(runner, graph, novelty)

        check_ids = torch.tensor(evenly_spaced(CHECKED_PHOTOS, len(validated.logits)))
        check_pixels = self._val_loader.pixels(check_ids).numpy()
        check_logits = self._of_answered_classes(runner.logits_on_cpu(self._val_loader, check_ids))

        return Candidate(
            parts=parts,
            precision=precision,
            validated=validated,
            tested=tested,
            for_threshold=for_threshold,
            check=(check_pixels, check_logits),
            one_session=one_session_classes,
            other_logits=self._other_logits(method, runner, has_grown),
        )

    def _run(self, runner: NetworkRunner, scored: ScoredPhotos) -> ExtractorOutputs:
        loader = self._setup.loader(scored.photos, scored.rows)
        return runner.run(loader, torch.arange(len(scored.photos)))

    def _of_answered_classes(self, logits: Tensor) -> Floats:
        return class_logits(logits.cpu(), self._labels_by_class).numpy()

    def _outputs(
        self, runner: NetworkRunner, scored: ScoredPhotos, novelty: Novelty | None
    ) -> ModelOutputs:
        extracted = self._run(runner, scored)
        logits = self._of_answered_classes(extracted.logits)
        if novelty is None or extracted.depths is None:
            return ModelOutputs(scored, logits)

        features = extracted.depths.cpu().numpy()
        labels = scored.labels_among(self._class_names)
        return ModelOutputs(
            scored.with_series(novelty.features(features)),
            logits,
            novelty=novelty.scores(features),
            novelty_if_unlearned=novelty.scores_if_unlearned(features, labels),
        )

    def _outputs_if_any(
        self, runner: NetworkRunner, scored: ScoredPhotos, novelty: Novelty | None
    ) -> ModelOutputs | None:
        return self._outputs(runner, scored, novelty) if scored.photos else None

    def _export(
        self, runner: NetworkRunner, graph: Graph | None, novelty: Novelty | None
    ) -> ModelParts | str:
        """Return the parts of the model's file, or why it cannot be exported."""
        try:
            parts = runner.extractor.parts(self._train_loader.size_px, self._labels_by_class, graph)
        except Exception as error:  # each architecture fails in its own way
            return export_failure(error)
        return parts._replace(novelty=novelty)

    def _other_logits(
        self, method: Method, runner: NetworkRunner, has_grown: bool
    ) -> dict[str, Floats]:
        """Return other classifiers' logits for the validation photos, by their accuracy's key."""
        logits_by_key = {}
        if method.exemplars:
            logits_by_key[metric.ACCURACY_NME] = self._nearest_mean_logits(method, runner)
        if has_grown:
            for name, network in method.also_evaluated().items():
                other_runner = NetworkRunner(Extractor(network))
                logits = self._run(other_runner, self._photo_sets.validation).logits
                logits_by_key[f"accuracy/{name}"] = self._of_answered_classes(logits)
        return logits_by_key

    def _nearest_mean_logits(self, method: Method, runner: NetworkRunner) -> Floats:
        val_features = self._run(runner, self._photo_sets.validation).pooled
        head = NearestMeanHead(val_features.shape[1], len(method.exemplars))
        exemplar_features = runner.run(self._train_loader, method.exemplar_ids).pooled
        class_sizes = [len(ids) for ids in method.exemplars]
        head.fit(exemplar_features.split(class_sizes))
        return self._of_answered_classes(head(val_features))

    def _fit_novelty(self, method: Method, runner: NetworkRunner) -> Novelty:
        """Fit the score to the method's own class statistics, or else to a sample of photos."""
        has_all_depths = isinstance(method.network.backbone, AllDepths)
        is_by_class = not self._setup.catalog.contexts
        statistics = method.class_statistics() if has_all_depths and is_by_class else None
        sums = statistics.as_sums() if statistics else self._sums_of_a_sample(method, runner)
        return Novelty(sums.solve(NOVELTY_SHRINKAGE).without_empty_classes())

    def _sums_of_a_sample(self, method: Method, runner: NetworkRunner) -> DiscriminantSums:
        first_image = self._val_loader.images(torch.arange(1))
        _, features_by_depth = output_and_depths(method.network, first_image)
        widths = [features.shape[1] for features in features_by_depth]

        by_class = [
            np.concatenate([self._sample_features(method, runner, label) for label in labels])
            for labels in self._labels_by_class
        ]
        class_sizes = [len(features) for features in by_class]
        class_indices = np.repeat(np.arange(len(by_class)), class_sizes)
        return DiscriminantSums.of(np.concatenate(by_class), class_indices, len(by_class), widths)

    def _sample_features(self, method: Method, runner: NetworkRunner, label: int) -> Floats:
        """Return the novelty features of some exemplars, or else training or validation photos."""
        labels = range(label, label + 1)
        loader = self._train_loader
        ids = method.exemplars[label] if method.exemplars else loader.present_ids_of(labels)
        if not len(ids):
            loader = self._val_loader
            catalog = self._setup.catalog
            class_label = catalog.classes.index(catalog.method_labels[label].class_name)
            ids = loader.ids_of(range(class_label, class_label + 1))

        sample_ids = ids[evenly_spaced(_NOVELTY_PHOTOS_PER_CLASS, len(ids))]
        features = runner.run(loader, sample_ids).depths
        assert features is not None
        return features.cpu().numpy()

    def _novelty_in_other_light(self, method: Method, novelty: Novelty) -> Floats:
        """Return the novelty scores of some validation photos, with their lighting changed."""
        photos = self._photo_sets.validation.photos
        framing = framing_of(self._setup.settings)
        scores = []
        for index in evenly_spaced(RELIT_PHOTOS, len(photos)):
            (pixels,) = self._val_loader.pixels(torch.tensor([index])).numpy()
            changed_pixels = disturbed(pixels, "light", str(photos[index].digest), framing)
            images = self._val_loader.normalised(torch.tensor(changed_pixels)[None])
            _, features_by_depth = output_and_depths(method.network, images)
            features = torch.cat(features_by_depth, dim=1).float().cpu().numpy()
            scores.append(novelty.scores(features))
        return np.concatenate(scores)
