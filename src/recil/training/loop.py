"""The one training loop. It computes as the original implementations do: the reference engine."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recil.config.settings import Augment
from recil.errors import RecilError
from recil.learning.method import Method
from recil.learning.plan import Batch, Group, Objective
from recil.learning.schedule import Schedule
from recil.training.augment import augment
from recil.training.feed import Feed


@dataclass(frozen=True)
class Recipe:
    """What the run sets for every phase of every method."""

    batch_size: int
    lr: float
    epoch_scale: float
    augment: Augment


class DivergedError(RecilError):
    def __init__(self, symptom: str, recipe: Recipe) -> None:
        super().__init__(
            f"Training diverged: {symptom}.",
            f"Start again with a lower --lr than {recipe.lr:g}, or a larger --batch-size. "
            "Resuming would repeat the same steps.",
        )


def train(
    method: Method,
    objective: Objective,
    schedule: Schedule,
    recipe: Recipe,
    feed: Feed,
    ids: Tensor,
    advance: Callable[[int], None],
) -> int:
    """Run one phase on the images `ids`, and return how many images that took in all."""
    schedule = schedule.scaled(recipe.epoch_scale)
    groups = prepare_modules(method, objective)
    parameters = [parameter for group in groups for parameter in group.parameters]
    optimiser = torch.optim.SGD(
        [
            {"params": group.parameters, "weight_decay": schedule.weight_decay * group.decay_factor}
            for group in groups
        ],
        momentum=schedule.momentum,
    )
    images_seen = 0
    for epoch in range(schedule.epochs):
        for group, options in zip(groups, optimiser.param_groups, strict=True):
            options["lr"] = schedule.rate(epoch, recipe.lr) * group.lr_factor
        loss_sum = torch.zeros((), device=feed.device)
        for batch_ids in _shuffled_batches(ids, recipe.batch_size):
            images = augment(feed.images(batch_ids), recipe.augment)
            loss = batch_loss(objective, images, feed.labels(batch_ids))
            optimiser.zero_grad()
            loss.backward()
            if objective.gradient_limit:
                nn.utils.clip_grad_value_(parameters, objective.gradient_limit)
            optimiser.step()
            loss_sum += loss.detach()
            images_seen += len(batch_ids)
            advance(len(batch_ids))
        if not loss_sum.isfinite():
            raise DivergedError(f"the loss is {loss_sum.item()} in epoch {epoch + 1}", recipe)
    if not nn.utils.get_total_norm(parameters).isfinite():  # no loss has seen the last step
        raise DivergedError("its last step left weights that are not finite", recipe)
    optimiser.zero_grad()
    return images_seen


def warm_up(device: torch.device) -> None:
    """torch's first optimiser imports for seconds, which would be charged to task 0."""
    torch.optim.SGD([torch.zeros(1, device=device, requires_grad=True)]).step()


def prepare_modules(method: Method, objective: Objective) -> list[Group]:
    """Set each module's mode, let just the trained parameters take gradients, and return those."""
    method.eval().requires_grad_(False)
    objective.model.train()
    frozen = nn.ModuleList(function.module for function in objective.frozen.values())
    for module in (frozen, *objective.eval_modules):
        module.eval()
    fixed = set(frozen.parameters())
    groups = objective.groups or [
        Group([parameter for parameter in objective.model.parameters() if parameter not in fixed])
    ]
    for group in groups:
        for parameter in group.parameters:
            parameter.requires_grad_(True)
    return list(groups)


def batch_loss(objective: Objective, images: Tensor, labels: Tensor) -> Tensor:
    with torch.no_grad():
        frozen = {
            name: function.reduce(function.module(images))
            for name, function in objective.frozen.items()
        }
    return objective.loss(Batch(images, labels, frozen))


def _shuffled_batches(ids: Tensor, batch_size: int) -> list[Tensor]:
    """No batch has just one image, which batch normalisation refuses on a 1 × 1 map."""
    if len(ids) == 1:
        return [ids.repeat(2)]
    batches = list(ids[torch.randperm(len(ids))].split(batch_size))
    if len(batches[-1]) == 1:
        batches[-2:] = [torch.cat(batches[-2:])]
    return batches
