"""InfLoRA (Liang and Li, CVPR 2024): low-rank updates in directions that old tasks do not use.

The original keeps each task's two factors. Here they are added to the weights after their task,
which gives the same network, at a constant size. The old tasks' directions are kept as they are,
where the original (DualGPM) keeps their complement once that is smaller.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from recil.learning import (
    Backbone,
    Batch,
    Classifier,
    Group,
    ImageStep,
    LinearHeadMethod,
    NewClassesOnly,
    Objective,
    Phase,
    Plan,
    Schedule,
    Step,
    Task,
    Transformer,
    all_of,
    shortened,
)

_TRAINING = Schedule(epochs=20, optimiser="adam", lr=5e-4, weight_decay=0)
_SVD_FLOPS_PER_CUBE = 21  # of a square matrix's side (Golub and Van Loan)


class LowRankUpdate(nn.Module):
    """One block's change to its keys and values. Only the factors that lead up are trained."""

    down: Tensor

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("down", torch.zeros(rank, width))
        self.key_up = nn.Parameter(torch.zeros(width, rank))
        self.value_up = nn.Parameter(torch.zeros(width, rank))

    def forward(self, up: Tensor, tokens: Tensor) -> Tensor:
        return F.linear(F.linear(tokens, self.down), up)


class InfLora(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # the authors' configs/cifar100_inflora.json
        training: Schedule = _TRAINING
        rank: PositiveInt = 10
        # The share of a task's inputs that later tasks must avoid. It nears 1 over `tasks` tasks.
        protected_share: float = Field(default=0.95, gt=0, lt=1)
        tasks: PositiveInt = 10

    class Practical(Settings):
        imprint: bool = True
        training: Schedule = shortened(_TRAINING)

    settings: Settings
    keeps_exemplars = False
    transient = ("updates",)

    def build(self, backbone: Backbone) -> Classifier:
        self.transformer = Transformer(backbone)
        # For each block, an orthonormal basis of the old tasks' inputs, as columns.
        self.protected = [torch.zeros(block.width, 0) for block in self.transformer.blocks]
        self.task_count = 0
        return super().build(self.transformer)

    def grow(self, task: Task) -> None:
        widths = [block.width for block in self.transformer.blocks]
        rank = min(self.settings.rank, *widths)
        self.updates: Any = nn.ModuleList(LowRankUpdate(width, rank) for width in widths)
        self.task_count += 1
        super().grow(task)

    def plan(self, task: Task) -> Plan:
        cubes = sum(block.width**3 for block in self.transformer.blocks)
        squares = sum(block.width**2 for block in self.transformer.blocks)
        return [
            *self.imprinting(),
            ImageStep("choosing directions", self.aim, lambda: _SVD_FLOPS_PER_CUBE * cubes),
            Phase("training", self.settings.training, self.objective),
            Step("merging", self.merge, lambda: 4 * self.settings.rank * squares),
            ImageStep("protecting directions", self.protect, lambda: _SVD_FLOPS_PER_CUBE * cubes),
        ]

    def objective(self, task: Task) -> Objective:
        new_only = NewClassesOnly(task)

        def loss(batch: Batch) -> Tensor:
            branches = []
            for block, update in zip(self.transformer.blocks, self.updates, strict=True):
                branches.append(block.beside("key", partial(update, update.key_up)))
                branches.append(block.beside("value", partial(update, update.value_up)))
            with all_of(branches):
                logits = self.network(batch.images).logits
            return F.cross_entropy(new_only(logits), batch.labels)

        trained = Group([*self.updates.parameters(), *self.network.head.parameters()])
        return Objective(self, loss, groups=[trained], eval_modules=[self.network], head=new_only)

    @torch.no_grad()
    def aim(self, batches: Iterable[Batch]) -> None:
        """Point each update at the new task's strongest inputs that are not protected."""
        moments = self.second_moments(batches)
        for update, moment, basis in zip(self.updates, moments, self.protected, strict=True):
            directions, _, _ = torch.linalg.svd(_without(basis, moment))
            # Once few directions are free, some of the strongest are protected ones.
            free = _without(basis, directions[:, : len(update.down)])
            update.down.copy_(free.T / math.sqrt(3))

    def merge(self) -> None:
        for block, update in zip(self.transformer.blocks, self.updates, strict=True):
            block.weight("key").addmm_(update.key_up, update.down)
            block.weight("value").addmm_(update.value_up, update.down)

    @torch.no_grad()
    def protect(self, batches: Iterable[Batch]) -> None:
        """Extend each basis until it holds the protected share of this task's inputs."""
        settings = self.settings
        progress = min(self.task_count - 1, settings.tasks - 1) / settings.tasks
        free_share = (1 - settings.protected_share) * (1 - progress)
        for index, moment in enumerate(self.second_moments(batches)):
            basis = self.protected[index].to(moment)
            directions, strengths, _ = torch.linalg.svd(_without(basis, moment))
            # What is still outside the basis, before each direction is added.
            outside = strengths.square().flip(0).cumsum(0).flip(0) / moment.square().sum()
            self.protected[index] = torch.cat([basis, directions[:, outside > free_share]], 1)

    def second_moments(self, batches: Iterable[Batch]) -> list[Tensor]:
        """Return, for each block, the sum of the outer products of its attention's inputs."""
        blocks = self.transformer.blocks
        moments = [torch.zeros_like(block.weight("key")) for block in blocks]

        def add(moment: Tensor, tokens: Tensor) -> None:
            rows = tokens.flatten(0, 1)
            moment += rows.T @ rows

        pairs = zip(blocks, moments, strict=True)
        with all_of([block.watching_attention(partial(add, moment)) for block, moment in pairs]):
            for batch in batches:
                self.transformer(batch.images)
        return moments


def _without(basis: Tensor, columns: Tensor) -> Tensor:
    """Return the part of each column that is orthogonal to the basis."""
    basis = basis.to(columns)
    return columns - basis @ (basis.T @ columns)
