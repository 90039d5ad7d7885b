"""Lets a sweep's cells train an identical first task once, and charges each what that took."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import Tensor

from recil import metric
from recil.config.presets import BUILT_IN_METHODS
from recil.data.framing import framing_of
from recil.energy.window import FEW_READINGS, JOULES_PER_KWH, NO_RISE
from recil.experiment.metering import Metering, Window
from recil.learning.method import Method
from recil.learning.plan import Objective, classifying
from recil.learning.schedule import Schedule
from recil.models.backbone import Classifier
from recil.runs.checkpoint import load_tensors, save_tensors
from recil.runs.results import Results, TaskRecord
from recil.support.errors import RecilError
from recil.support.host import source_digest
from recil.training.engine import TrainingSetup
from recil.training.frozen_cache import FrozenCache
from recil.training.history import Epoch
from recil.training.loader import ImageLoader
from recil.training.loop import Work, train

_ADDED_UP = (metric.TIME_TRAIN_S, metric.ENERGY_GROSS_KWH, metric.ENERGY_NET_KWH)
_DICE = "dice"


class Trained(BaseModel):
    """One run's training phase, as it was metered there."""

    run: str
    metrics: dict[str, float]
    flags: list[str]
    images: int
    early_passes: int
    epochs: list[Epoch]


class SharedTraining:
    """Stands in for `train` in task 0, whose one phase depends on nothing that a run has learned.

    Only the built-in methods take part, since nothing is known of what another's loss reads.
    """

    def __init__(self, folder: Path, results: Results, metering: Metering) -> None:
        self._folder, self._results, self._metering = folder, results, metering
        self._taken: Trained | None = None
        self._own: tuple[Path, dict[str, Tensor], Window, Work] | None = None

    def __call__(
        self,
        method: Method,
        objective: Objective,
        schedule: Schedule,
        training: TrainingSetup,
        loader: ImageLoader,
        cache: FrozenCache,
        ids: Tensor,
        advance: Callable[[int], None],
    ) -> Work:
        if self._results.recipe.method not in BUILT_IN_METHODS or not method.trains_backbone:
            return train(method, objective, schedule, training, loader, cache, ids, advance)
        # By their order, since DER wraps the same backbone under another name.
        state = {str(at): one for at, one in enumerate(objective.model.state_dict().values())}
        path = self._folder / self._key(objective, schedule, training, loader, ids)
        if path.exists():
            stored, metadata = load_tensors(path)
            torch.set_rng_state(stored.pop(_DICE))
            for name, tensor in state.items():
                tensor.copy_(stored[name])
            self._taken = taken = Trained.model_validate_json(metadata["trained"])
            advance(taken.images)
            cache.early_passes += taken.early_passes
            return Work(taken.images, {}, taken.epochs)
        start_s, passes_before = self._metering.mark(), cache.early_passes
        work = train(method, objective, schedule, training, loader, cache, ids, advance)
        window = Window(start_s, self._metering.mark())
        work = work._replace(early_passes=cache.early_passes - passes_before)
        tensors = {name: one.to("cpu", copy=True) for name, one in state.items()}
        self._own = path, tensors | {_DICE: torch.get_rng_state()}, window, work
        return work

    def settle(self, task: TaskRecord) -> None:
        """Store the training for later cells, or charge the task for the one that it has taken."""
        if self._own:
            path, tensors, window, work = self._own
            metrics, flags = self._metering.measurements(window)
            own = Trained(
                run=self._results.name,
                metrics=metrics,
                flags=flags,
                images=work.images,
                early_passes=work.early_passes,
                epochs=[*work.epochs],
            )
            with suppress(RecilError):  # the next cell then trains by itself
                save_tensors(path, tensors, {"trained": own.model_dump_json()})
        if self._taken:
            _charge(task, self._taken)

    def _key(
        self,
        objective: Objective,
        schedule: Schedule,
        training: TrainingSetup,
        loader: ImageLoader,
        ids: Tensor,
    ) -> str:
        """Return a digest of all that the phase's result, and the meaning of its cost, rest on."""
        settings, origin = self._results.settings, self._metering.origin
        is_plain = isinstance(objective.model, Classifier) and objective == classifying(
            objective.model
        )
        facts = [
            None if is_plain else [settings["method"], settings["method_settings"]],
            [settings["backbone"], settings["method_settings"]["frozen_stages"]],
            [repr(schedule), repr(training), source_digest(), str(loader.device)],
            [torch.get_num_threads(), origin and [origin.source, origin.meter, origin.host]],
        ]
        digest = hashlib.sha256(json.dumps(facts).encode())
        tensors = [
            torch.get_rng_state(),
            loader.labels(ids),
            *objective.model.state_dict().values(),
        ]
        for tensor in tensors:
            digest.update(tensor.cpu().contiguous().numpy().data)
        digest.update(loader.image_set.rows[ids.numpy()].data)  # rows stay while a sweep runs
        digest.update(repr(framing_of(self._results.recipe)).encode())
        return f"{digest.hexdigest()}.safetensors"


def _charge(task: TaskRecord, taken: Trained) -> None:
    metrics, task.shared_with = task.metrics, taken.run
    for key in _ADDED_UP:
        if key in metrics and key in taken.metrics:
            metrics[key] += taken.metrics[key]
        else:
            metrics.pop(key, None)
    metrics[metric.TIME_SHARED_S] = taken.metrics[metric.TIME_TRAIN_S]
    if metric.ENERGY_NET_KWH in metrics:
        metrics[metric.ENERGY_SHARED_KWH] = taken.metrics[metric.ENERGY_NET_KWH]
        gross_j = metrics[metric.ENERGY_GROSS_KWH] * JOULES_PER_KWH
        metrics[metric.ENERGY_MEAN_W] = gross_j / metrics[metric.TIME_TRAIN_S]
    # Its own window is short, but is only a small part of the figure.
    own = [flag for flag in task.flags if flag not in (NO_RISE, FEW_READINGS)]
    task.flags = [*dict.fromkeys([*taken.flags, *own])]
