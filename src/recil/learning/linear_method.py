"""The base class of the methods that train a linear head by gradients, and weight alignment."""

from collections.abc import Callable
from dataclasses import replace

from recil.learning.imprinting import imprinting_linear, point_at_means, rebalance_linear
from recil.learning.method import GradientSettings, Method
from recil.learning.plan import FeatureStep, Plan, Step
from recil.learning.task import Task
from recil.models.backbone import Classifier


class LinearHeadMethod(Method):
    """The base class of a method that trains a linear head by gradients."""

    class Settings(GradientSettings):
        imprint: bool = False  # initialise each task's head from the class means

    settings: Settings

    def imprinting(self, trained: Classifier | None = None) -> Plan:
        """Return the step that imprints the head, as a list that is empty unless `imprint` is set.

        The head is that of `trained`, by default `self.network`.
        """
        network = trained or self.network
        step = imprinting_linear(
            lambda: network.backbone, lambda classes: point_at_means(network.head, classes)
        )
        return [step] if self.settings.imprint else []


def rebalancing(network: Callable[[], Classifier], name: str = "rebalancing") -> FeatureStep:
    """Return a step that imprints a trained head anew, so that each class counts the same.

    A short training moves the features further than the head can follow, and favours new classes.
    """
    step = imprinting_linear(
        lambda: network().backbone, lambda classes: rebalance_linear(network().head, classes)
    )
    return replace(step, name=name)


def alignment(method: Method, task: Task) -> Step:
    """Return a step that rescales the new classes' weights to the old classes' mean norm.

    This is WA's weight aligning. The biases do not change.
    """

    def align() -> None:
        weight = method.network.head.get_parameter("weight")
        lengths = weight.norm(dim=1)
        old, new = lengths[: task.old_classes].mean(), lengths[task.old_classes :].mean()
        weight[task.old_classes :] *= old / new

    return Step("aligning weights", align)
