"""DER++, Dark Experience Replay (Buzzega et al., NeurIPS 2020): replay labels and stored logits.

The original fills a reservoir during training, under a head that has all classes from the start.
Here the exemplars are those of every other method, and their logits are stored as their task ends.
"""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    Backbone,
    Batch,
    Classifier,
    Data,
    ImageStep,
    LinearHeadMethod,
    Loss,
    Objective,
    Phase,
    Plan,
    Revision,
    Schedule,
    Step,
    Task,
)


class DerPlusPlus(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # Mammoth, for CIFAR-100 and 2,000 exemplars
        first: Schedule = Schedule(
            epochs=50, milestones=(35, 45), lr=0.03, momentum=0, weight_decay=0
        )
        later: Schedule = first
        logit_weight: NonNegativeFloat = 0.1  # the paper's alpha
        label_weight: NonNegativeFloat = 0.5  # its beta
        replays: int = Field(default=2, ge=1, le=2)  # with 1, both terms share their exemplars

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_LATER_TASK

    settings: Settings
    stored_ids: Tensor  # sorted
    stored_logits: Tensor  # for each of them; NaN for the classes that came later

    def build(self, backbone: Backbone) -> Classifier:
        self.register_buffer("stored_ids", torch.empty(0, dtype=torch.int64))
        self.register_buffer("stored_logits", torch.empty(0, 0))
        return super().build(backbone)

    def plan(self, task: Task) -> Plan:
        settings = self.settings
        if task.is_joint:
            training = Phase("training", settings.first, self.cross_entropy)
        else:
            training = Phase("training", settings.later, self.objective, Data.NEW, settings.replays)
        return [*self.imprinting(), training, self.herding(task), self.storing()]

    def revising(self, task: Task, revision: Revision) -> Plan:
        if not revision.changes_images:
            return []
        # The ids have changed, and the stored logits may hold the mistakes that were corrected.
        forgetting = Step("dropping the logits", self.drop_logits)
        return [*super().revising(task, revision), forgetting, self.storing()]

    def bytes_beside_exemplar(self, classes: int) -> int:
        return self.stored_ids.itemsize + classes * self.stored_logits.itemsize

    def objective(self, task: Task) -> Objective:
        settings = self.settings
        parts = 1 + settings.replays

        def loss(batch: Batch) -> Loss:
            logits = self.network(batch.images).logits.float().chunk(parts)
            labels = batch.labels.chunk(parts)
            logit_loss = self.distance_from_stored(logits[1], batch.ids.chunk(parts)[1])
            return {
                "classification": F.cross_entropy(logits[0], labels[0]),
                "stored logits": settings.logit_weight * logit_loss,
                "replay": settings.label_weight * F.cross_entropy(logits[-1], labels[-1]),
            }

        return Objective(self.network, loss)

    def distance_from_stored(self, logits: Tensor, ids: Tensor) -> Tensor:
        """Return the mean squared error over the logits that were stored."""
        rows = torch.searchsorted(self.stored_ids, ids).clamp(max=len(self.stored_ids) - 1)
        stored = self.stored_logits[rows]
        is_stored = ~stored.isnan()
        errors = logits[:, : stored.shape[1]] - stored.nan_to_num()
        return (is_stored * errors.square()).sum() / is_stored.sum()

    def storing(self) -> ImageStep:
        return ImageStep("storing logits", self.store_logits, data=Data.EXEMPLARS)

    @torch.no_grad()
    def store_logits(self, batches: Iterable[Batch]) -> None:
        """Store the new exemplars' logits, and drop those of images that are no longer kept."""
        outputs = [(batch.ids, self.network(batch.images).logits) for batch in batches]
        ids, order = torch.cat([ids for ids, _ in outputs]).sort()
        logits = torch.cat([logits for _, logits in outputs])[order]

        was_stored = torch.isin(ids, self.stored_ids)
        earlier = self.stored_logits[torch.searchsorted(self.stored_ids, ids[was_stored])]
        logits[was_stored] = F.pad(earlier, (0, logits.shape[1] - earlier.shape[1]), value=math.nan)
        self.stored_ids = ids
        self.stored_logits = logits

    def drop_logits(self) -> None:
        self.stored_ids = self.stored_ids[:0]
