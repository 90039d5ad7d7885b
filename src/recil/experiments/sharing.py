"""Lets a sweep's cells share their initial weights, and train an identical first task once.

Each cell is charged what that training took.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from recil.config.presets import BUILT_IN_METHODS
from recil.data.framing import framing_of
from recil.energy.metering import Metering, SharedCost, Window
from recil.errors import RecilError
from recil.files import file_sha256, share_content
from recil.host import source_digest
from recil.learning.method import Method
from recil.learning.plan import Objective, classifying
from recil.learning.schedule import Schedule
from recil.models.backbone import Classifier
from recil.runs.folder import Run
from recil.runs.results import Results
from recil.training.checkpoint import load_tensors, save_tensors
from recil.training.engine import TrainingSetup
from recil.training.frozen_cache import FrozenCache
from recil.training.history import Epoch
from recil.training.loader import ImageLoader
from recil.training.loop import EntryWork, train

# In a shared phase's file: the tensor beside the weights, and the entry in its metadata.
_RNG_STATE = "rng_state"
_RECORD = "record"


class SharedPhase(SharedCost):
    """The record of a training phase, as it was metered in the run that trained it."""

    images: int
    early_passes: int
    epochs: list[Epoch]
    frozen: dict[str, int] = Field(default_factory=dict)
    steps: int = 0


class _UnsavedPhase(NamedTuple):
    path: Path
    tensors: dict[str, Tensor]
    window: Window
    work: EntryWork


class SharedTraining:
    """Stands in for `train` in task 0, whose one phase depends on nothing that a run has learned.

    If another cell has stored the same phase in `folder`, its weights are loaded. Otherwise the
    phase is trained, and `store` saves it once the metered window has ended.

    Only the built-in methods take part, since nothing is known of what another's loss reads.
    """

    def __init__(self, folder: Path, results: Results, metering: Metering) -> None:
        self._folder = folder
        self._results = results
        self._metering = metering
        self._unsaved: _UnsavedPhase | None = None
        self.taken_over: SharedPhase | None = None  # if the weights were loaded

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
        replayed: Sequence[Tensor] = (),  # task 0 has no exemplars
    ) -> EntryWork:
        is_built_in = self._results.typed_settings.method in BUILT_IN_METHODS
        if not (is_built_in and method.trains_backbone):
            return train(method, objective, schedule, training, loader, cache, ids, advance)

        # Named by their order, since DER wraps the same backbone under another name.
        tensors = objective.model.state_dict().values()
        weights = {str(index): tensor for index, tensor in enumerate(tensors)}
        path = self._folder / f"{self._key(objective, schedule, training, loader, ids)}.safetensors"
        if path.exists():
            phase = _load_phase(path, weights)
            self.taken_over = phase
            advance(phase.images)
            cache.early_passes += phase.early_passes
            return EntryWork(phase.images, phase.frozen, phase.epochs, steps=phase.steps)

        early_passes_before = cache.early_passes
        start_s = self._metering.mark()
        work = train(method, objective, schedule, training, loader, cache, ids, advance)
        window = Window(start_s, self._metering.mark())
        work = work._replace(early_passes=cache.early_passes - early_passes_before)

        snapshot = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
        snapshot[_RNG_STATE] = torch.get_rng_state()
        self._unsaved = _UnsavedPhase(path, snapshot, window, work)
        return work

    def store(self) -> None:
        """Store the phase for later cells, if this one has trained it."""
        unsaved = self._unsaved
        if unsaved is None:
            return
        metrics, flags = self._metering.measurements(unsaved.window)
        phase = SharedPhase(
            run=self._results.name,
            metrics=metrics,
            flags=flags,
            images=unsaved.work.images,
            early_passes=unsaved.work.early_passes,
            epochs=list(unsaved.work.epochs),
            frozen=unsaved.work.frozen,
            steps=unsaved.work.steps,
        )
        with suppress(RecilError):  # the next cell then trains by itself
            save_tensors(unsaved.path, unsaved.tensors, {_RECORD: phase.model_dump_json()})

    def _key(
        self,
        objective: Objective,
        schedule: Schedule,
        training: TrainingSetup,
        loader: ImageLoader,
        ids: Tensor,
    ) -> str:
        """Return a digest of all that the phase's result, and the meaning of its cost, rest on."""
        settings = self._results.settings
        conditions = {
            "backbone": settings["backbone"],
            "frozen_stages": settings["method_settings"].get("frozen_stages"),
            "schedule": repr(schedule),
            "training": repr(training),
            "framing": repr(framing_of(self._results.typed_settings)),
            "code": source_digest(),
            "device": str(loader.device),
            "threads": torch.get_num_threads(),
        }
        if not _is_plain_classification(objective):  # the loss is the method's own
            conditions["method"] = [settings["method"], settings["method_settings"]]
        if origin := self._metering.origin:
            conditions["meter"] = [origin.source, origin.meter, origin.host]

        digest = hashlib.sha256(json.dumps(conditions).encode())
        initial_weights = objective.model.state_dict().values()
        for tensor in (torch.get_rng_state(), loader.labels(ids), *initial_weights):
            digest.update(tensor.cpu().contiguous().numpy().data)
        # The photos, by their rows in the pixel store, which do not move while a sweep runs.
        digest.update(loader.image_set.rows[ids.numpy()].data)
        return digest.hexdigest()


def share_initial_weights(run: Run, folder: Path) -> None:
    """Let the run's initial weights take no space, if another cell has the same."""
    path = run.initial_weights_file
    shared = folder / f"initial-{file_sha256(path)}"
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
    if shared.exists():
        share_content(shared, path)
    else:
        share_content(path, shared)


def _is_plain_classification(objective: Objective) -> bool:
    return isinstance(objective.model, Classifier) and objective == classifying(objective.model)


def _load_phase(path: Path, weights: dict[str, Tensor]) -> SharedPhase:
    """Set `weights` and the random state to what the stored phase has left, and return it."""
    stored, metadata = load_tensors(path)
    torch.set_rng_state(stored[_RNG_STATE])
    for name, tensor in weights.items():
        tensor.copy_(stored[name])
    return SharedPhase.model_validate_json(metadata[_RECORD])
