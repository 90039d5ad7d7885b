"""The base of the methods that train a linear head by gradients."""

from recil.learning.imprinting import imprinting_linear, point_at_means
from recil.learning.method import Method, MethodSettings
from recil.learning.plan import Plan, Step
from recil.learning.task import Task
from recil.models.backbone import Classifier


class LinearHeadMethod(Method):
    class Settings(MethodSettings):
        imprint: bool = False  # start each task's head from the class means

    settings: Settings

    def imprinting(self, trained: Classifier | None = None) -> Plan:
        """Return the steps that start the head of `trained`, or else of the network."""
        network = trained or self.network
        step = imprinting_linear(
            lambda: network.backbone, lambda classes: point_at_means(network.head, classes)
        )
        return [step] if self.settings.imprint else []


def alignment(method: Method, task: Task) -> Step:
    """Scales the new classes' rows to the old rows' mean length. The biases stay."""

    def align() -> None:
        weight = method.network.head.get_parameter("weight")
        lengths = weight.norm(dim=1)
        old, new = lengths[: task.old_classes].mean(), lengths[task.old_classes :].mean()
        weight[task.old_classes :] *= old / new

    return Step("aligning weights", align)
