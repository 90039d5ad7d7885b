"""The base class of the methods that train a linear head, and two steps that correct its bias."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from recil.learning.imprinting import imprinting_linear, point_at_means, rebalance_linear
from recil.learning.method import GradientSettings, Method
from recil.learning.plan import FeatureStep, Plan, Step
from recil.learning.task import Task
from recil.models.backbone import Classifier


class LinearHeadMethod(Method):
    """The base class of a method that trains a linear head by gradients.

    It adds the setting `imprint`. A subclass starts its plan with `*self.imprinting()`.
    """

    class Settings(GradientSettings):
        imprint: bool = False  # initialise each task's head from the class means

    settings: Settings

    def imprinting(self, trained: Classifier | None = None) -> Plan:
        """Return the step that imprints the head, as a list that is empty unless `imprint` is set.

        Args:
            trained: The network whose head is imprinted. By default, `self.network`.
        """
        if not self.settings.imprint:
            return []
        network = trained or self.network

        def fit(pooled_by_class: list[Tensor]) -> None:
            point_at_means(network.head, pooled_by_class)

        return [imprinting_linear(lambda: network.backbone, fit)]


def rebalancing(network: Callable[[], Classifier], name: str = "rebalancing") -> FeatureStep:
    """Return a step that refits a trained linear head, so that each class counts the same.

    A short training moves the features further than the head can follow, and favours new classes.

    Args:
        network: Returns the network whose head is refitted, when the step starts.
        name: The step's name, as the progress bar shows it.
    """

    def fit(pooled_by_class: list[Tensor]) -> None:
        rebalance_linear(network().head, pooled_by_class)

    step = imprinting_linear(lambda: network().backbone, fit)
    return replace(step, name=name)


def alignment(method: Method, task: Task) -> Step:
    """Return a step that rescales the new classes' weights to the old classes' mean norm.

    This is WA's weight aligning. The biases do not change.

    Args:
        method: A method whose `network` has a linear head.
        task: A task that has old classes.
    """

    def align() -> None:
        weight = method.network.head.get_parameter("weight")
        norms = weight.norm(dim=1)
        old_norm = norms[: task.old_classes].mean()
        new_norm = norms[task.old_classes :].mean()
        weight[task.old_classes :] *= old_norm / new_norm

    return Step("aligning weights", align)
