"""Runs a method's network over the photos that judge it, and fits its novelty score."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from recil import metric
from recil.data.disturbances import disturbed
from recil.data.framing import framing_of
from recil.experiments.extractors import Extractors
from recil.experiments.reader import Reader
from recil.inference.candidate import CHECKED_PHOTOS, RELIT_PHOTOS, Candidate
from recil.inference.export import Parts, export_failure
from recil.inference.extractor import Extracted, Extractor, output_and_depths
from recil.inference.precision import Precision, evenly_spaced
from recil.inference.scored_photos import ModelOutputs, PhotoSets, ScoredPhotos
from recil.learning.method import Method
from recil.models.discriminant import Floats, Sums
from recil.models.heads import NearestMeanHead
from recil.models.layers import AllDepths
from recil.models.novelty import NOVELTY_SHRINKAGE, Novelty
from recil.training.loader import ImageLoader
from recil.training.setup import Setup

_PHOTOS_A_CLASS = 20


class MethodScorer:
    def __init__(self, setup: Setup, train: ImageLoader, sets: PhotoSets, number: int) -> None:
        self._setup, self._train, self._labels = setup, train, setup.answered_labels(number)
        self._names = [setup.catalog.classes[label] for label in self._labels]
        self._sets = sets.of_classes(self._names)
        self._val = setup.loader(self._sets.validation.photos, setup.rows)

    def accuracy(self, reader: Reader) -> float:
        return self._outputs(reader, self._sets.validation, None).accuracy(self._names)

    @torch.no_grad()
    def candidate(
        self, method: Method, extractors: Extractors, precision: Precision, has_grown: bool
    ) -> Candidate:
        """Return the method's model. A teacher is scored only if it `has_grown` in this task."""
        setup, reader = self._setup, extractors.reader(method.eval(), precision.int8)
        novelty = self._novelty(method, reader) if setup.settings.unknown else None
        validated = self._outputs(reader, self._sets.validation, novelty)
        if novelty and {*self._names} & {*setup.catalog.one_session}:
            validated = validated._replace(novelty_if_disturbed=self._relit(method, novelty))
        tested, for_threshold = (
            self._outputs(reader, one, novelty) if one.photos else None for one in self._sets[1:3]
        )
        is_exported = extractors.is_lasting or setup.settings.deploy_precision != "fp32"
        graph = precision.int8 or (extractors.fp32 if is_exported else None)
        try:
            exported = reader.extractor.parts(self._train.size_px, self._labels, graph)
            parts: Parts | str = exported._replace(novelty=novelty)
        except Exception as error:  # each architecture fails in its own way
            parts = export_failure(error)
        ids = torch.tensor(evenly_spaced(CHECKED_PHOTOS, len(validated.logits)))
        check = self._val.pixels(ids).numpy(), self._answered(reader.logits_on_cpu(self._val, ids))
        others = dict(self._other_logits(method, reader, has_grown))
        one_session = setup.catalog.one_session
        return Candidate(
            parts, precision, validated, tested, for_threshold, check, one_session, others
        )

    def _read(self, reader: Reader, scored: ScoredPhotos) -> Extracted:
        loader = self._setup.loader(scored.photos, scored.rows)
        return reader.read(loader, torch.arange(len(scored.photos)))

    def _answered(self, logits: Tensor) -> Floats:
        return logits.cpu()[:, self._labels].numpy()

    def _outputs(
        self, reader: Reader, scored: ScoredPhotos, novelty: Novelty | None
    ) -> ModelOutputs:
        logits, _, depths = self._read(reader, scored)
        if novelty is None or depths is None:
            return ModelOutputs(scored, self._answered(logits))
        rows, labels = depths.cpu().numpy(), scored.labels_among(self._names)
        scores = novelty.scores(rows), novelty.scores_if_unlearned(rows, labels)
        return ModelOutputs(
            scored.with_series(novelty.features(rows)), self._answered(logits), *scores
        )

    def _relit(self, method: Method, novelty: Novelty) -> Floats:
        """Return the novelty of some validation photos in other light."""
        photos, framing = self._sets.validation.photos, framing_of(self._setup.settings)
        scores = []
        for at in evenly_spaced(RELIT_PHOTOS, len(photos)):
            (pixels,) = self._val.pixels(torch.tensor([at])).numpy()
            relit = torch.tensor(disturbed(pixels, "light", str(photos[at].digest), framing))
            _, depths = output_and_depths(method.network, self._val.normalised(relit[None]))
            scores.append(novelty.scores(torch.cat(depths, 1).float().cpu().numpy()))
        return np.concatenate(scores)

    def _other_logits(
        self, method: Method, reader: Reader, has_grown: bool
    ) -> Iterator[tuple[str, Floats]]:
        validation = self._sets.validation
        if method.exemplars:
            pooled = self._read(reader, validation).pooled
            means = NearestMeanHead(pooled.shape[1], len(method.exemplars))
            of_exemplars = reader.read(self._train, method.exemplar_ids).pooled
            means.fit(of_exemplars.split([*map(len, method.exemplars)]))
            yield metric.ACCURACY_NME, self._answered(means(pooled))
        for name, other in method.also_evaluated().items() if has_grown else ():
            logits = self._read(Reader(Extractor(other)), validation).logits
            yield f"accuracy/{name}", self._answered(logits)

    def _novelty(self, method: Method, reader: Reader) -> Novelty:
        own = method.class_statistics() if isinstance(method.network.backbone, AllDepths) else None
        sums = own.as_sums() if own else self._sums_of_a_sample(method, reader)
        return Novelty(sums.solve(NOVELTY_SHRINKAGE).whitened)

    def _sums_of_a_sample(self, method: Method, reader: Reader) -> Sums:
        """Sum a few photos of each class: exemplars, or else training or validation photos."""
        parts = output_and_depths(method.network, self._val.images(torch.arange(1)))[1]
        rows = []
        for label in self._labels:
            own, loader = range(label, label + 1), self._train
            ids = method.exemplars[label] if method.exemplars else loader.present_ids_of(own)
            if not len(ids):
                loader, ids = self._val, self._val.ids_of(own)
            depths = reader.read(loader, ids[evenly_spaced(_PHOTOS_A_CLASS, len(ids))]).depths
            assert depths is not None
            rows.append(depths.cpu().numpy())
        places = np.repeat(np.arange(len(rows)), [*map(len, rows)])
        return Sums.of(np.concatenate(rows), places, len(rows), [part.shape[1] for part in parts])
