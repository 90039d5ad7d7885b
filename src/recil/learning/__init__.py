"""Everything needed to write a method: base classes, phases, steps, losses and networks.

A method is a subclass of `Method`. For each `Task` it grows its modules, and then returns a `Plan`,
which recil runs, meters and scores. docs/own-methods.md has examples.

    Base classes  `Method`, `LinearHeadMethod`, `FrozenBackboneMethod`
    Settings      `MethodSettings`, `GradientSettings`, `Schedule`, `short_adamw`, `shortened`
    Plans         `Phase`, `Step`, `FeatureStep`, `ImageStep`, `Data`
    Objectives    `Objective`, `Batch`, `Frozen`, `Group`, `classifying`, `classifying_new`,
                  `distilling`
    Losses        `distillation`, `nca`, `pod_losses`, `balancing_weights`, `NewClassesOnly`
    Networks      `Classifier`, `Backbone`, `linear_head` and the other heads
    Transformers  `Transformer`, `TransformerBlock`, `Adapter`, `all_of`
    Closed forms  `Discriminant`, `Ridge`, `RecursiveRidge`

Type aliases:
    Plan: A sequence of `Phase`, `Step`, `FeatureStep` and `ImageStep` entries, which run in order.
    Loss: A scalar tensor, or a mapping of names to scalar tensors. Training minimises their sum,
        and logs each under its name.
    OptionalSchedule: The type of a setting that is a `Schedule`, or None if it is set to `none`.

Schedules:
    STANDARD_FIRST_TASK: PyCIL's first task for a linear head: 200 epochs of SGD.
    PRACTICAL_FIRST_TASK: A joint task under the `practical` profile: 3 epochs of AdamW, or up to
        12 if that is needed for 240 steps.
    PRACTICAL_EXPANSION: The same with at least 40 steps, for a later task that trains a new branch.
    PRACTICAL_LATER_TASK: `PRACTICAL_EXPANSION` with frozen batch normalisation statistics, for a
        later task that trains the existing network.

Shapes are written as `batch × width`, where `width` is the length of a backbone's feature vector.
Images are normalised floats, batch × 3 × height × width in pixels. A multiply-accumulate counts as
2 FLOPs.
"""

from recil.config.settings import DiscriminantSettings
from recil.errors import InputError
from recil.learning.discriminant import Discriminant
from recil.learning.frozen_method import FrozenBackboneMethod
from recil.learning.imprinting import (
    imprinting_linear,
    imprinting_proxies,
    point_at_means,
    rebalancing_proxies,
)
from recil.learning.linear_method import LinearHeadMethod, alignment, rebalancing
from recil.learning.losses import (
    NewClassesOnly,
    balancing_weights,
    classifying_new,
    distillation,
    distilling,
    nca,
    pod_losses,
    pod_targets,
)
from recil.learning.method import GradientSettings, Method, MethodSettings
from recil.learning.plan import (
    Batch,
    ClassFeatures,
    Data,
    FeatureStep,
    Frozen,
    Group,
    ImageStep,
    Lifetime,
    Loss,
    Objective,
    Phase,
    Plan,
    Step,
    classifying,
    total,
)
from recil.learning.recursive_ridge import RecursiveRidge
from recil.learning.ridge import Ridge
from recil.learning.schedule import (
    PRACTICAL_EXPANSION,
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    STANDARD_FIRST_TASK,
    OptionalSchedule,
    Schedule,
    short_adamw,
    shortened,
)
from recil.learning.task import Revision, Task
from recil.models.aanet import StableAndPlastic, adapt_resnet, trainable_parameters
from recil.models.adapters import Adapter
from recil.models.all_depths import AllDepths
from recil.models.backbone import Backbone, Classifier, Features, Output
from recil.models.branches import Branches
from recil.models.heads import (
    DistanceProxyHead,
    NearestMeanHead,
    ProxyHead,
    RandomFeatureHead,
    linear_head,
)
from recil.models.resnet import ResNet
from recil.models.transformer import Transformer, TransformerBlock, all_of
from recil.models.views import Zoomed

__all__ = [
    "PRACTICAL_EXPANSION",
    "PRACTICAL_FIRST_TASK",
    "PRACTICAL_LATER_TASK",
    "STANDARD_FIRST_TASK",
    "Adapter",
    "AllDepths",
    "Backbone",
    "Batch",
    "Branches",
    "ClassFeatures",
    "Classifier",
    "Data",
    "Discriminant",
    "DiscriminantSettings",
    "DistanceProxyHead",
    "FeatureStep",
    "Features",
    "Frozen",
    "FrozenBackboneMethod",
    "GradientSettings",
    "Group",
    "ImageStep",
    "InputError",
    "Lifetime",
    "LinearHeadMethod",
    "Loss",
    "Method",
    "MethodSettings",
    "NearestMeanHead",
    "NewClassesOnly",
    "Objective",
    "OptionalSchedule",
    "Output",
    "Phase",
    "Plan",
    "ProxyHead",
    "RandomFeatureHead",
    "RecursiveRidge",
    "ResNet",
    "Revision",
    "Ridge",
    "Schedule",
    "StableAndPlastic",
    "Step",
    "Task",
    "Transformer",
    "TransformerBlock",
    "Zoomed",
    "adapt_resnet",
    "alignment",
    "all_of",
    "balancing_weights",
    "classifying",
    "classifying_new",
    "distillation",
    "distilling",
    "imprinting_linear",
    "imprinting_proxies",
    "linear_head",
    "nca",
    "pod_losses",
    "pod_targets",
    "point_at_means",
    "rebalancing",
    "rebalancing_proxies",
    "short_adamw",
    "shortened",
    "total",
    "trainable_parameters",
]
