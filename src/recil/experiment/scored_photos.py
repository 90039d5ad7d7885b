"""The validation, test or threshold photos of a run, and a task's answers for them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recil.data.bursts import KnownBursts, number_bursts
from recil.data.framing import framing_of
from recil.data.photo import Photo
from recil.data.pixel_store import open_store
from recil.experiment.reader import Reader
from recil.experiment.setup import Setup
from recil.models.graph import TOLERATED_DEVIATION
from recil.models.onnx_runner import Model
from recil.runs.answers import Answer
from recil.runs.checkpoint import Deployment

_SCORE_DIGITS = 4


class ScoredPhotos:
    def __init__(
        self, setup: Setup, photos: Sequence[Photo], rows: Mapping[str, int], bursts: KnownBursts
    ) -> None:
        self._photos = photos
        self.loader = setup.loader(photos, rows)
        store = open_store(framing_of(setup.settings))
        own_rows = [rows[one.file] for one in photos]
        self.bursts = np.array(number_bursts(photos, store, own_rows, bursts))

    def ids(self, class_count: int) -> Tensor:
        return self.loader.ids_of(range(class_count))

    def accuracy(self, reader: Reader, class_count: int, answered: Sequence[int]) -> float:
        """Return the top-1 accuracy, in percent, on the first `class_count` classes."""
        ids = self.ids(class_count)
        places = reader.read(self.loader, ids).logits.cpu()[:, answered].argmax(1)
        hits = torch.tensor(answered)[places] == self.loader.labels(ids).cpu()
        return 100 * float(hits.double().mean())

    def answers(self, logits: Tensor, class_count: int, deployment: Deployment) -> list[Answer]:
        """Return the answers for the photos of the first `class_count` classes."""
        scores = (logits.double() / (deployment.temperature or 1)).softmax(1).amax(1)
        names = list(deployment.classes.values())
        return [
            Answer(
                (photo := self._photos[index]).file,
                photo.class_name,
                names[place],
                round(score, _SCORE_DIGITS),
                int(self.bursts[index]),
                photo.digest,
            )
            for index, place, score in zip(
                self.ids(class_count).tolist(),
                logits.argmax(1).tolist(),
                scores.tolist(),
                strict=True,
            )
        ]

    def as_exported(
        self, logits: Tensor, class_count: int, model_file: Path, is_faithful: bool
    ) -> Tensor:
        """Return `logits` with the exported model's own wherever it might give another answer.

        A faithful export differs by rounding alone, so only the close calls are run again.
        """
        logits = logits.clone()
        best = logits.topk(min(2, logits.shape[1])).values
        reach = 2 * TOLERATED_DEVIATION * logits.abs().max().clamp(1) if is_faithful else torch.inf
        if close := torch.nonzero(best[:, 0] - best[:, -1] <= reach).flatten().tolist():
            model, ids = Model(model_file), self.ids(class_count)
            for row in close:
                pixels = self.loader.pixels(ids[row : row + 1])[0].numpy()
                logits[row] = torch.from_numpy(model.logits(pixels))
        return logits
