"""Weight alignment (Zhao et al., CVPR 2020): undoes a linear head's bias towards new classes."""

from recil.learning.method import Method
from recil.learning.plan import Step
from recil.learning.task import Task


def alignment(method: Method, task: Task) -> Step:
    """Scales the new classes' rows to the old rows' mean length. The biases stay."""

    def align() -> None:
        weight = method.network.head.get_parameter("weight")
        lengths = weight.norm(dim=1)
        old, new = lengths[: task.old_classes].mean(), lengths[task.old_classes :].mean()
        weight[task.old_classes :] *= old / new

    return Step("aligning weights", align)
