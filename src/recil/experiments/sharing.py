"""Lets a sweep's cells train an identical first task once, and charges each what that took."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from recil.config.presets import BUILT_IN_METHODS
from recil.data.framing import framing_of
from recil.energy.metering import Metering, SharedCost, Window
from recil.errors import RecilError
from recil.host import source_digest
from recil.learning.method import Method
from recil.learning.plan import Objective, classifying
from recil.learning.schedule import Schedule
from recil.models.backbone import Classifier
from recil.runs.results import Results
from recil.training.checkpoint import load_tensors, save_tensors
from recil.training.engine import TrainingSetup
from recil.training.frozen_cache import FrozenCache
from recil.training.history import Epoch
from recil.training.loader import ImageLoader
from recil.training.loop import Work, train

_RNG_STATE = "dice"


class Trained(SharedCost):
    """One run's training phase, as it was metered there."""

    images: int
    early_passes: int
    epochs: list[Epoch]


class SharedTraining:
    """Stands in for `train` in task 0, whose one phase depends on nothing that a run has learned.

    Only the built-in methods take part, since nothing is known of what another's loss reads.
    """

    def __init__(self, folder: Path, results: Results, metering: Metering) -> None:
        self._folder, self._results, self._metering = folder, results, metering
        self.taken_over: Trained | None = None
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
        if (
            self._results.typed_settings.method not in BUILT_IN_METHODS
            or not method.trains_backbone
        ):
            return train(method, objective, schedule, training, loader, cache, ids, advance)
        # By their order, since DER wraps the same backbone under another name.
        state = {str(at): one for at, one in enumerate(objective.model.state_dict().values())}
        path = self._folder / self._key(objective, schedule, training, loader, ids)
        if path.exists():
            stored, metadata = load_tensors(path)
            torch.set_rng_state(stored.pop(_RNG_STATE))
            for name, tensor in state.items():
                tensor.copy_(stored[name])
            self.taken_over = taken = Trained.model_validate_json(metadata["trained"])
            advance(taken.images)
            cache.early_passes += taken.early_passes
            return Work(taken.images, {}, taken.epochs)
        start_s, passes_before = self._metering.mark(), cache.early_passes
        work = train(method, objective, schedule, training, loader, cache, ids, advance)
        window = Window(start_s, self._metering.mark())
        work = work._replace(early_passes=cache.early_passes - passes_before)
        tensors = {name: one.to("cpu", copy=True) for name, one in state.items()}
        self._own = path, tensors | {_RNG_STATE: torch.get_rng_state()}, window, work
        return work

    def store(self) -> None:
        """Store the training for later cells, if this one has done it."""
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
        digest.update(repr(framing_of(self._results.typed_settings)).encode())
        return f"{digest.hexdigest()}.safetensors"
