"""The training loop that every method uses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recil.errors import RecilError
from recil.learning.method import Method
from recil.learning.plan import Batch, Group, Objective, total
from recil.learning.schedule import Schedule
from recil.models.backbone import Classifier
from recil.models.freezing import FrozenParameter, is_frozen
from recil.training import graphs
from recil.training.engine import TrainingSetup
from recil.training.frozen_cache import FrozenCache
from recil.training.history import Epoch, History, StepFigures, step_figures, watching_logits
from recil.training.loader import ImageLoader


class DivergedError(RecilError):
    def __init__(self, symptom: str, training: TrainingSetup) -> None:
        precision = ", --precision fp32" if training.engine.in_bf16 else ""
        super().__init__(
            f"Training diverged: {symptom}.",
            f"Start again with a lower --lr than {training.lr:g}{precision} or a larger "
            "--batch-size. Resuming would repeat the same steps.",
        )


class Trainer:
    """Takes the training steps of one phase. No step makes the CPU wait for the GPU."""

    def __init__(
        self,
        method: Method,
        objective: Objective,
        schedule: Schedule,
        training: TrainingSetup,
        loader: ImageLoader,
        cache: FrozenCache,
        full_batches: float,
    ) -> None:
        self._objective, self._training = objective, training
        self._loader, self._cache = loader, cache
        self._groups = prepare_modules(method, objective)
        if schedule.frozen_statistics:
            _freeze_statistics(objective.model)
        self.parameters = [parameter for group in self._groups for parameter in group.parameters]
        self._optimiser = _optimiser(self._groups, schedule, fused=training.engine.is_fast or None)
        self._head = _scoring_head(method, objective)
        self._gradients = graphs.Eager(self._backward, self.parameters)
        if training.engine.with_graphs and full_batches >= graphs.LEAST_STEPS:
            self._gradients = graphs.Graphed(self._backward, self.parameters, training.batch_size)

    def set_rate(self, lr: float) -> None:
        for group, options in zip(self._groups, self._optimiser.param_groups, strict=True):
            options["lr"] = lr * group.lr_factor

    def step(self, ids: Tensor) -> StepFigures:
        images, flipped = self._cache.augmented(ids)
        images = images.contiguous(memory_format=self._training.engine.memory_format)
        cached = self._cache.look_up(self._objective.frozen, ids, flipped)
        figures = self._gradients(Batch(images, self._loader.labels(ids), cached))
        if self._objective.gradient_limit:
            nn.utils.clip_grad_value_(self.parameters, self._objective.gradient_limit)
        self._optimiser.step()
        return figures

    def close(self) -> None:
        self._optimiser.zero_grad()
        del self._gradients  # breaks a reference cycle, to free a CUDA graph's memory at once

    def _backward(self, batch: Batch) -> StepFigures:
        with self._training.engine.autocast(self._loader.device):
            batch = with_all_frozen(batch, self._objective)
            with watching_logits(self._head) as logits:
                loss = self._objective.loss(batch)
        total(loss).backward()
        return step_figures(loss, logits, batch.labels)


def _freeze_statistics(model: nn.Module) -> None:
    for module in model.modules():
        if getattr(module, "track_running_stats", False):
            module.eval()


def _optimiser(
    groups: list[Group], schedule: Schedule, fused: bool | None
) -> torch.optim.Optimizer:
    options = [
        {"params": group.parameters, "weight_decay": schedule.weight_decay * group.decay_factor}
        for group in groups
    ]
    if schedule.optimiser == "adamw":
        return torch.optim.AdamW(options, lr=0, betas=(schedule.momentum, 0.999), fused=fused)
    return torch.optim.SGD(options, lr=0, momentum=schedule.momentum, fused=fused)


def _scoring_head(method: Method, objective: Objective) -> nn.Module | None:
    """Return the head whose logits give the training accuracy.

    It is the head that the objective names, else its model's head, else the deployed network's.
    """
    if objective.head is not None:
        return objective.head
    networks = (objective.model, getattr(method, "network", None))
    return next((network.head for network in networks if isinstance(network, Classifier)), None)


class Work(NamedTuple):
    """What one entry of a plan actually processed."""

    images: int
    frozen: dict[str, int]  # how many images each frozen function processed
    epochs: Sequence[Epoch] = ()  # empty unless the entry is a phase
    phase: str = ""  # the phase's name
    early_passes: int = 0  # how many images the frozen early stages processed


def train(
    method: Method,
    objective: Objective,
    schedule: Schedule,
    training: TrainingSetup,
    loader: ImageLoader,
    cache: FrozenCache,
    ids: Tensor,
    advance: Callable[[int], None],
) -> Work:
    """Run one phase on the images `ids`."""
    schedule = training.scheduled(schedule, len(ids))
    passes = cache.prepare(objective.frozen, ids, uses=schedule.epochs * len(ids))
    full_batches = schedule.epochs * (len(ids) // training.batch_size)
    trainer = Trainer(method, objective, schedule, training, loader, cache, full_batches)
    images_seen, history = 0, History()
    for epoch in range(schedule.epochs):
        batches = _shuffled_batches(ids, training.batch_size)
        for step, batch_ids in enumerate(batches):
            # Use the middle of the step, so that neither the first nor the last has a rate of 0.
            trainer.set_rate(schedule.rate(epoch + (step + 0.5) / len(batches), training.lr))
            history.add_step(trainer.step(batch_ids), len(batch_ids))
            images_seen += len(batch_ids)
            advance(len(batch_ids))
        if not math.isfinite(loss := history.end_epoch()):
            raise DivergedError(f"the loss is {loss} in epoch {epoch + 1}", training)
    if not nn.utils.get_total_norm(trainer.parameters).isfinite():  # no loss follows the last step
        raise DivergedError("its last step left weights that are not finite", training)
    trainer.close()
    for name in passes.keys() - cache.names:
        passes[name] += images_seen
    cache.end_phase()
    return Work(images_seen, passes, history.epochs)


def prepare_modules(method: Method, objective: Objective) -> list[Group]:
    """Set each module's train or eval mode, and return the parameter groups to train.

    Only those parameters are left requiring gradients.
    """
    method.eval().requires_grad_(False)
    objective.model.train()
    frozen = nn.ModuleList(function.module for function in objective.frozen.values())
    for module in (frozen, *objective.eval_modules, *filter(is_frozen, method.modules())):
        module.eval()
    fixed = set(frozen.parameters())
    groups = objective.groups or [
        Group([parameter for parameter in objective.model.parameters() if parameter not in fixed])
    ]
    trained = []
    for group in groups:
        free = [one for one in group.parameters if not isinstance(one, FrozenParameter)]
        for parameter in free:
            parameter.requires_grad_(True)
        trained.append(replace(group, parameters=free))
    return trained


def with_all_frozen(batch: Batch, objective: Objective) -> Batch:
    """Return the batch with every frozen function's outputs, computing those not cached."""
    frozen = {
        name: batch.frozen[name] if name in batch.frozen else function(batch.images)
        for name, function in objective.frozen.items()
    }
    return batch._replace(frozen=frozen)


def _shuffled_batches(ids: Tensor, batch_size: int) -> list[Tensor]:
    """Split `ids` into shuffled batches of at least two images.

    Batch normalisation refuses a single image on a 1 × 1 feature map.
    """
    if len(ids) == 1:
        return [ids.repeat(2)]
    batches = list(ids[torch.randperm(len(ids))].split(batch_size))
    if len(batches[-1]) == 1:
        batches[-2:] = [torch.cat(batches[-2:])]
    return batches
