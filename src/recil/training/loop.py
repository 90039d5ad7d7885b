"""The training loop that every method uses."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from recil.config.values import GraphUse
from recil.errors import RecilError
from recil.learning.method import Method
from recil.learning.plan import Batch, Group, Objective, total
from recil.learning.schedule import OPTIMISERS, Schedule
from recil.models.backbone import Classifier
from recil.models.freezing import FrozenParameter, is_frozen
from recil.training.cuda_graphs import backward_for
from recil.training.engine import TrainingSetup
from recil.training.frozen_cache import FrozenCache
from recil.training.history import Epoch, History, StepMetrics, collecting_outputs, step_metrics
from recil.training.loader import ImageLoader, to_device


class DivergedError(RecilError):
    """The loss or the weights are no longer finite."""

    def __init__(self, symptom: str, training: TrainingSetup) -> None:
        precision_remedy = ", --precision fp32" if training.engine.in_bf16 else ""
        super().__init__(
            f"Training diverged: {symptom}.",
            f"Start again with a lower --lr than {training.lr:g}{precision_remedy} or a larger "
            "--batch-size. Resuming would repeat the same steps.",
        )


class EntryWork(NamedTuple):
    """What one entry of a plan actually processed."""

    images: int  # over all epochs
    frozen: dict[str, int]  # how many images each frozen function processed
    epochs: Sequence[Epoch] = ()  # empty unless the entry is a phase
    phase: str = ""  # the phase's name
    early_passes: int = 0  # how many images the frozen early stages processed
    graph_use: GraphUse | None = None
    steps: int = 0  # of the optimiser


def train(
    method: Method,
    objective: Objective,
    schedule: Schedule,
    training: TrainingSetup,
    loader: ImageLoader,
    cache: FrozenCache,
    ids: Tensor,
    advance: Callable[[int], None],
    replayed: Sequence[Tensor] = (),
) -> EntryWork:
    """Run one phase on the images `ids`, and call `advance` with the size of each batch.

    Each batch is followed by as many random images from each of the sets of ids in `replayed`.

    Raises:
        DivergedError: If the loss or the weights stop being finite.
    """
    schedule = training.scheduled(schedule, len(ids))
    parts = 1 + len(replayed)
    uses = schedule.epochs * len(ids) * parts
    frozen_passes = cache.prepare(objective.frozen, torch.cat([ids, *replayed]), uses)
    full_batches = schedule.epochs * (len(ids) // training.batch_size)
    with_replays = replace(training, batch_size=training.batch_size * parts)
    trainer = Trainer(method, objective, schedule, with_replays, loader, cache, full_batches)

    history = History()
    images_seen = 0
    steps = 0
    for epoch in range(schedule.epochs):
        batches = _shuffled_batches(ids, training.batch_size)
        batches = [_with_replays(batch_ids, replayed) for batch_ids in batches]
        steps += len(batches)
        for step, batch_ids in enumerate(batches):
            # Use the middle of the step, so that neither the first nor the last has a rate of 0.
            epochs_done = epoch + (step + 0.5) / len(batches)
            trainer.set_rate(schedule.rate(epochs_done, training.lr))
            metrics = trainer.step(batch_ids)
            history.add_step(metrics, len(batch_ids))
            images_seen += len(batch_ids)
            advance(len(batch_ids))

        loss = history.end_epoch()
        if not math.isfinite(loss):
            raise DivergedError(f"the loss is {loss} in epoch {epoch + 1}", training)

    if not nn.utils.get_total_norm(trainer.parameters).isfinite():  # no loss follows the last step
        raise DivergedError("its last step left weights that are not finite", training)
    graph_use = trainer.graph_use
    trainer.close()

    for name in frozen_passes:
        if name not in cache.names:  # it was computed in every step
            frozen_passes[name] += images_seen
    cache.end_phase()
    return EntryWork(images_seen, frozen_passes, history.epochs, graph_use=graph_use, steps=steps)


class Trainer:
    """Takes the training steps of one phase. No step makes the CPU wait for the GPU.

    `full_batches` is how many steps will have a whole batch. It decides whether a CUDA graph pays.
    """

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
        self._objective = objective
        self._engine = training.engine
        self._loader = loader
        self._cache = cache
        self._head = _scoring_head(method, objective)

        self._groups = prepare_modules(method, objective)
        if schedule.frozen_statistics:
            _freeze_statistics(objective.model)
        self.parameters = [parameter for group in self._groups for parameter in group.parameters]
        self._optimiser = _new_optimiser(objective, self._groups, schedule, self._engine.is_fast)
        self.set_rate(0)

        self._compute_gradients = backward_for(
            self._backward, self.parameters, training, full_batches
        )

    @property
    def graph_use(self) -> GraphUse | None:
        return self._compute_gradients.graph_use

    def set_rate(self, lr: float) -> None:
        for group, options in zip(self._groups, self._optimiser.param_groups, strict=True):
            options["lr"] = lr * group.lr_factor

    def step(self, ids: Tensor) -> StepMetrics:
        """Take one optimiser step on the images `ids`."""
        images, flipped = self._cache.augmented(ids)
        images = images.contiguous(memory_format=self._engine.memory_format)
        cached = self._cache.look_up(self._objective.frozen, ids, flipped)
        batch = Batch(images, self._loader.labels(ids), cached, to_device(ids, images.device))

        metrics = self._compute_gradients(batch)
        if self._objective.after_backward:
            with torch.no_grad():
                self._objective.after_backward()
        if self._objective.gradient_limit:
            nn.utils.clip_grad_value_(self.parameters, self._objective.gradient_limit)
        self._optimiser.step()
        return metrics

    def close(self) -> None:
        """Free the gradients and any CUDA graph."""
        self._optimiser.zero_grad()
        del self._compute_gradients  # breaks a reference cycle, so the memory is freed at once

    def _backward(self, batch: Batch) -> StepMetrics:
        with self._engine.autocast(self._loader.device):
            batch = with_all_frozen(batch, self._objective)
            with collecting_outputs(self._head) as head_outputs:
                loss = self._objective.loss(batch)
        total(loss).backward()
        return step_metrics(loss, head_outputs, batch.labels)


def prepare_modules(method: Method, objective: Objective) -> list[Group]:
    """Set each module's train or eval mode, and return the parameter groups to train.

    Only those parameters are left requiring gradients.
    """
    frozen_modules = nn.ModuleList(function.module for function in objective.frozen.values())
    frozen_stages = [module for module in method.modules() if is_frozen(module)]
    method.eval()
    objective.model.train()
    for module in [frozen_modules, *objective.eval_modules, *frozen_stages]:
        module.eval()

    groups = objective.groups
    if not groups:
        fixed = set(frozen_modules.parameters())
        free = [parameter for parameter in objective.model.parameters() if parameter not in fixed]
        groups = [Group(free)]
    groups = [_without_frozen_stages(group) for group in groups]

    method.requires_grad_(False)
    for group in groups:
        for parameter in group.parameters:
            parameter.requires_grad_(True)
    return groups


def with_all_frozen(batch: Batch, objective: Objective) -> Batch:
    """Return the batch with every frozen function's outputs, computing those not cached."""
    frozen = {
        name: batch.frozen[name] if name in batch.frozen else function(batch.images)
        for name, function in objective.frozen.items()
    }
    return replace(batch, frozen=frozen)


def _without_frozen_stages(group: Group) -> Group:
    parameters = [
        parameter for parameter in group.parameters if not isinstance(parameter, FrozenParameter)
    ]
    return replace(group, parameters=parameters)


def _freeze_statistics(model: nn.Module) -> None:
    for module in model.modules():
        if getattr(module, "track_running_stats", False):
            module.eval()


def _new_optimiser(
    objective: Objective, groups: list[Group], schedule: Schedule, is_fused: bool
) -> torch.optim.Optimizer:
    torch_groups: list[dict[str, Any]] = [
        {"params": group.parameters, "weight_decay": schedule.weight_decay * group.decay_factor}
        for group in groups
    ]
    if objective.optimiser:
        return objective.optimiser(torch_groups)

    options = {
        "momentum": schedule.momentum,
        "betas": (schedule.momentum, 0.999),
        "fused": is_fused or None,  # False would also turn off torch's default, `foreach`
    }
    optimiser_type = OPTIMISERS[schedule.optimiser]
    accepted = options.keys() & inspect.signature(optimiser_type).parameters
    return optimiser_type(torch_groups, **{name: options[name] for name in accepted})


def _scoring_head(method: Method, objective: Objective) -> nn.Module | None:
    """Return the head whose logits give the training accuracy.

    It is the head that the objective names, else its model's head, else the deployed network's.
    """
    if objective.head is not None:
        return objective.head
    for network in (objective.model, getattr(method, "network", None)):
        if isinstance(network, Classifier):
            return network.head
    return None


def _with_replays(batch_ids: Tensor, replayed: Sequence[Tensor]) -> Tensor:
    """Append as many random ids from each set. One repeats only if its set is too small."""
    positions = torch.arange(len(batch_ids))
    drawn = [ids[torch.randperm(len(ids))[positions % len(ids)]] for ids in replayed]
    return torch.cat([batch_ids, *drawn])


def _shuffled_batches(ids: Tensor, batch_size: int) -> list[Tensor]:
    """Split `ids` into shuffled batches of at least two images.

    Batch normalisation refuses a single image on a 1 × 1 feature map.
    """
    if len(ids) == 1:
        return [ids.repeat(2)]
    shuffled = ids[torch.randperm(len(ids))]
    batches = list(shuffled.split(batch_size))
    if len(batches[-1]) == 1:
        batches[-2:] = [torch.cat(batches[-2:])]
    return batches
