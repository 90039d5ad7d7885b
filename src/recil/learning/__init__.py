"""The terms in which a method describes a task: phases, steps, losses, exemplars."""

from recil.learning.method import Method, MethodSettings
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
)
from recil.learning.schedule import Schedule
from recil.learning.task import Task

__all__ = [
    "Batch",
    "ClassFeatures",
    "Data",
    "FeatureStep",
    "Frozen",
    "Group",
    "Lifetime",
    "Loss",
    "Method",
    "MethodSettings",
    "Objective",
    "Phase",
    "Plan",
    "Schedule",
    "Step",
    "Task",
]
