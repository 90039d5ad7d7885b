"""L2P, Learning to Prompt (Wang et al., CVPR 2022): a frozen transformer, and a pool of prompts.

The original lets the images of a batch vote on their prompts, also when it is tested. Here they
vote only in training, so that a photo's answer never depends on other photos.
"""

from functools import partial

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from recil.learning import (
    Backbone,
    Batch,
    Classifier,
    Features,
    Frozen,
    Group,
    InputError,
    LinearHeadMethod,
    Loss,
    NewClassesOnly,
    Objective,
    Phase,
    Plan,
    Schedule,
    Task,
    Transformer,
    shortened,
)

# The authors' rate of 0.03 is for 256 images, and this is its share for a batch of 16.
_TRAINING = Schedule(epochs=5, milestones=(), optimiser="adam", lr=0.001875, weight_decay=0)


class PromptPool(Backbone):
    """A transformer that gets the prompts whose keys are nearest to its plain features."""

    def __init__(self, transformer: Transformer, size: int, length: int, chosen: int) -> None:
        super().__init__()
        self.transformer = transformer
        self.width = transformer.blocks[0].width
        self.mean = transformer.mean
        self.std = transformer.std
        self.chosen = chosen
        # As in PILOT, whose learning rate this goes with. The authors draw from 0 to 0.01.
        self.keys = nn.Parameter(torch.empty(size, transformer.width).uniform_(-1, 1))
        self.prompts = nn.Parameter(torch.empty(size, length, self.width).uniform_(-1, 1))

    def forward(self, images: Tensor) -> Features:
        queries = self.transformer(images).pooled
        return self.prompted(images, self.similarities(queries).topk(self.chosen).indices)

    def similarities(self, queries: Tensor) -> Tensor:
        return F.linear(F.normalize(queries), F.normalize(self.keys))

    def vote(self, similarities: Tensor) -> Tensor:
        """Return, for each image, the prompts that most images of the batch would choose."""
        choices = similarities.topk(self.chosen).indices
        votes = torch.zeros_like(similarities).scatter(1, choices, 1).sum(0)
        return votes.topk(self.chosen).indices.expand_as(choices)

    def prompted(self, images: Tensor, choices: Tensor) -> Features:
        features, prompts = self.transformer.prompted(images, self.prompts[choices].flatten(1, 2))
        return Features(prompts.mean(1), features.maps)


class L2p(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # the authors' configs/cifar100_l2p.py
        training: Schedule = _TRAINING
        pool_size: PositiveInt = 10
        prompt_length: PositiveInt = 10
        chosen_prompts: PositiveInt = 4
        pull_weight: NonNegativeFloat = 1
        gradient_norm_limit: PositiveFloat = 1

    class Practical(Settings):
        imprint: bool = True
        training: Schedule = shortened(_TRAINING)

    settings: Settings
    keeps_exemplars = False

    def build(self, backbone: Backbone) -> Classifier:
        settings = self.settings
        if settings.chosen_prompts > settings.pool_size:
            raise InputError("l2p is to choose more prompts than it has.", "Raise pool_size.")
        self.pool = PromptPool(
            Transformer(backbone),
            settings.pool_size,
            settings.prompt_length,
            settings.chosen_prompts,
        )
        return super().build(self.pool)

    def plan(self, task: Task) -> Plan:
        return [*self.imprinting(), Phase("training", self.settings.training, self.objective)]

    def objective(self, task: Task) -> Objective:
        pool = self.pool
        new_only = NewClassesOnly(task)

        def loss(batch: Batch) -> Loss:
            (queries,) = batch.frozen["query"]
            similarities = pool.similarities(queries).float()
            choices = pool.vote(similarities)
            logits = self.network.head(pool.prompted(batch.images, choices).pooled)
            distances = 1 - similarities.gather(1, choices)
            return {
                "classification": F.cross_entropy(new_only(logits), batch.labels),
                "pull": self.settings.pull_weight * distances.sum(1).mean(),
            }

        query = Frozen(pool.transformer, lambda features: [features.pooled])
        trained = [pool.keys, pool.prompts, *self.network.head.parameters()]
        clip = partial(nn.utils.clip_grad_norm_, trained, self.settings.gradient_norm_limit)
        return Objective(
            self.network,
            loss,
            {"query": query},
            [Group(trained)],
            head=new_only,
            after_backward=clip,
        )
