"""Everything needed to write a method: base classes, phases, steps, losses and networks."""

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
    balancing_weights,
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
    Lifetime,
    Loss,
    Objective,
    Phase,
    Plan,
    Step,
    classifying,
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
)
from recil.learning.task import Revision, Task
from recil.models.aanet import StableAndPlastic, adapt_resnet, trainable_parameters
from recil.models.backbone import Backbone, Classifier, Features, Output
from recil.models.branches import Branches
from recil.models.heads import (
    DistanceProxyHead,
    NearestMeanHead,
    ProxyHead,
    RandomFeatureHead,
    linear_head,
)
from recil.models.layers import AllDepths, Zoomed
from recil.models.resnet import ResNet

__all__ = [
    "PRACTICAL_EXPANSION",
    "PRACTICAL_FIRST_TASK",
    "PRACTICAL_LATER_TASK",
    "STANDARD_FIRST_TASK",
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
    "InputError",
    "Lifetime",
    "LinearHeadMethod",
    "Loss",
    "Method",
    "MethodSettings",
    "NearestMeanHead",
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
    "Zoomed",
    "adapt_resnet",
    "alignment",
    "balancing_weights",
    "classifying",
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
    "trainable_parameters",
]
