"""SLCA (Zhang et al., ICCV 2023): tune the backbone slowly, then align the head on Gaussians.

Each class's covariance is kept as a factor with no more rows than the class has photos. The head
has no weight decay while it trains, so that the old classes' rows stay as they are.
"""

import math
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from recil.learning import (
    Backbone,
    ClassFeatures,
    Classifier,
    FeatureStep,
    Group,
    Method,
    MethodSettings,
    Objective,
    Phase,
    Plan,
    Schedule,
    Step,
    Task,
    classifying_new,
    linear_head,
    shortened,
)

# The authors' models/slca.py
_TRAINING = Schedule(epochs=20, milestones=(18,), lr=0.01)
_INITIAL_DEVIATION = 0.02  # of a new class's weights
_ADDED_VARIANCE = 1e-4
_SAMPLES_PER_CLASS = 256  # in each epoch of the alignment, and the size of its batches


class Slca(Method):
    class Settings(MethodSettings):
        training: Schedule = _TRAINING
        backbone_lr_factor: PositiveFloat = 0.01
        alignment_epochs: PositiveInt = 5
        alignment_lr: PositiveFloat = 0.01
        temperature: PositiveFloat = 0.1  # of the normalised logits in the alignment

    class Practical(Settings):
        training: Schedule = shortened(_TRAINING).model_copy(update={"frozen_statistics": True})

    settings: Settings
    keeps_exemplars = False

    def build(self, backbone: Backbone) -> Classifier:
        self.task_sizes: list[int] = []
        self.means: list[Tensor] = []
        self.roots: list[Tensor] = []  # a class's covariance is rootᵀ·root
        self.learner = super().build(backbone)  # its head is never aligned
        return super().build(backbone)

    def grow(self, task: Task) -> None:
        width = self.network.backbone.width
        head = linear_head(width, task.classes, grown_from=self.learner.head)
        nn.init.trunc_normal_(head.weight[task.old_classes :], std=_INITIAL_DEVIATION)
        self.learner.head = head
        self.network.head = head if task.is_joint else linear_head(width, task.classes)
        self.task_sizes.append(task.new_classes)

    def plan(self, task: Task) -> Plan:
        backbone = self.network.backbone
        qr_flops = sum(
            2 * rows * backbone.width * min(rows, backbone.width) for rows in task.new_image_counts
        )
        plan: Plan = [
            Phase("training", self.settings.training, self.objective),
            FeatureStep(
                "class covariances", lambda: backbone, self.add_gaussians, lambda: qr_flops
            ),
        ]
        if task.is_joint:
            return plan
        return [*plan, Step("aligning the head", self.align, partial(self.alignment_flops, task))]

    def objective(self, task: Task) -> Objective:
        backbone = Group(list(self.learner.backbone.parameters()), self.settings.backbone_lr_factor)
        head = Group(list(self.learner.head.parameters()), decay_factor=0)
        return replace(classifying_new(self.learner, task), groups=[backbone, head])

    def add_gaussians(self, new_classes: list[ClassFeatures]) -> None:
        for _, pooled in new_classes:
            mean = pooled.mean(0)
            _, root = torch.linalg.qr(pooled - mean, mode="r")
            self.means.append(mean)
            self.roots.append(root / math.sqrt(max(1, len(pooled) - 1)))

    @torch.enable_grad()
    def align(self) -> None:
        """Train a copy of the head on features that are drawn from all classes' Gaussians."""
        settings = self.settings
        head = self.network.head.requires_grad_()
        head.load_state_dict(self.learner.head.state_dict())
        optimiser = torch.optim.SGD(
            head.parameters(), settings.alignment_lr, 0.9, weight_decay=5e-4
        )
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.alignment_epochs)

        for _ in range(settings.alignment_epochs):
            features, labels = self.sample()
            for rows in torch.randperm(len(labels)).split(_SAMPLES_PER_CLASS):
                self.alignment_loss(head(features[rows]), labels[rows]).backward()
                optimiser.step()
                optimiser.zero_grad()
            decay.step()

    def alignment_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy of the logits, divided by the mean of their norms by task."""
        norms = torch.stack([part.norm(dim=1) for part in logits.split(self.task_sizes, 1)], 1)
        normalised = logits / norms.mean(1, keepdim=True).clamp(min=1e-7)
        return F.cross_entropy(normalised / self.settings.temperature, labels)

    def sample(self) -> tuple[Tensor, Tensor]:
        """Return features and their labels. An earlier task's means shrink by up to a tenth."""
        tasks = len(self.task_sizes)
        task_of_class = torch.arange(tasks).repeat_interleave(torch.tensor(self.task_sizes))
        samples = []
        for mean, root, task in zip(self.means, self.roots, task_of_class.tolist(), strict=True):
            spread = torch.randn(_SAMPLES_PER_CLASS, len(root)).to(root) @ root
            noise = math.sqrt(_ADDED_VARIANCE) * torch.randn(spread.shape).to(root)
            samples.append((0.9 + 0.1 * (task + 1) / tasks) * mean + spread + noise)
        features = torch.cat(samples)
        return features, torch.arange(len(features), device=features.device) // _SAMPLES_PER_CLASS

    def alignment_flops(self, task: Task) -> int:
        """Count the sampling, and the head's forward and backward passes."""
        width = self.network.backbone.width
        rows = sum(min(count, width) + 2 * task.classes for count in task.image_counts)
        return 2 * self.settings.alignment_epochs * _SAMPLES_PER_CLASS * rows * width
