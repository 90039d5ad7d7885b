"""A task's model in each precision that it may be deployed in.

A built-in method with a frozen backbone fits its head to the features of the deployed extractor.
Under `--deploy-precision auto`, a twin of the method does that for int8, after the task's window.
"""

from contextlib import AbstractContextManager
from typing import NamedTuple

from torch import Tensor

from recil import metric
from recil.experiment.extractors import Extractors, has_lasting_extractor
from recil.experiment.reader import Reader
from recil.experiment.setup import Setup
from recil.learning.method import Method
from recil.learning.task import Task
from recil.models.graph import Graph
from recil.models.heads import RandomFeatureHead
from recil.models.int8_layer import Int8Layer
from recil.runs.cache import RunCache
from recil.runs.checkpoint import Checkpoint
from recil.runs.results import Precision
from recil.training.execute import fit_head, phases_of
from recil.training.frozen_forward import as_graph
from recil.training.loader import ImageLoader

# A smaller gain could be the noise of timing.
_LEAST_SPEED_UP = 1.1


class Variant(NamedTuple):
    precision: Precision
    method: Method
    reader: Reader
    graph: Graph | None  # the extractor's, if it is exported already


class Choices(NamedTuple):
    variants: list[Variant]  # fp32 first, if it is among them
    metrics: dict[str, float]
    flags: list[str]


class Variants:
    """Follows one method, from a joint task to the next."""

    def __init__(self, setup: Setup, method: Method, cache: RunCache, train: ImageLoader) -> None:
        self._setup, self._method, self._cache, self._train = setup, method, cache, train
        self._asked = setup.settings.deploy_precision
        self._extractors: Extractors | None = None
        self._int8: Graph | None = None  # the extractor of the last task's int8 variant
        self._twin: Method | None = None

    def restore(self, checkpoint: Checkpoint) -> None:
        if self._setup.refits_head and checkpoint.int8_extractor:
            self._int8 = Graph(checkpoint.int8_extractor)
            if checkpoint.twin_state:
                self._twin = self._setup.restored_method(checkpoint, checkpoint.twin_state)
            with_int8_head(self._twin or self._method)

    @property
    def stored(self) -> tuple[bytes, dict[str, Tensor]]:
        """The int8 extractor and the twin's state, for a checkpoint. Either may be empty."""
        return self._int8.content if self._int8 else b"", self._twin.state() if self._twin else {}

    def start_task(self, task: Task, val: ImageLoader) -> None:
        """Export a frozen backbone before the task's window, unless the task tunes it."""
        if not (self._extractors and has_lasting_extractor(self._method)):
            ids = self._train.present_ids_of(range(task.classes))
            photos = (self._train, ids) if len(ids) else (val, val.ids_of(range(task.classes)))
            self._extractors = Extractors(self._setup, self._method, self._cache, *photos)
            if self._setup.refits_head and not task.is_joint:
                self._extractors.keep_int8(self._int8, is_required=self._asked == "int8")
        self._setup.training.engine.place(self._method, self._setup.device)
        if self._setup.refits_head and not phases_of(self._method, task):
            self._extractors.prepare(in_int8=self._asked == "int8")

    def frozen_forward(self) -> AbstractContextManager[object]:
        """Return the context in which the method computes the features for its head."""
        extractors = self._extractors
        assert extractors
        if self._setup.refits_head and self._asked == "int8" and (graph := extractors.int8):
            return as_graph(with_int8_head(self._method).network.backbone, graph, self._train)
        return extractors.fastest_forward(self._train)

    def choices(self, task: Task) -> Choices:
        """Return the variants of the task that the method has just learned."""
        extractors, metrics, flags = self._extractors, {}, []
        assert extractors
        self._int8 = None if self._asked == "fp32" else extractors.int8
        if extractors.fault:
            flags.append(f"the model is in fp32, since {extractors.fault}")
        if self._int8 and self._asked == "int8":
            return Choices([self._in_int8(self._method)], {}, [])
        if self._int8 and (speed_up := extractors.int8_speed_up):
            metrics[metric.INT8_SPEED_UP] = speed_up
            # A twin is kept up even so, since it could not catch up with the tasks that it missed.
            if speed_up >= _LEAST_SPEED_UP or self._twin:
                in_int8 = self._in_int8(self._refitted(task, self._int8))
                return Choices([self._in_fp32(), in_int8], metrics, flags)
        self._int8 = None
        return Choices([self._in_fp32()], metrics, flags)

    def end_job(self) -> None:
        if self._extractors:
            self._extractors.store_memos()

    def _in_fp32(self) -> Variant:
        extractors = self._extractors
        assert extractors
        graph = (
            extractors.fp32
            if has_lasting_extractor(self._method) or self._asked != "fp32"
            else None
        )
        return Variant("fp32", self._method, extractors.reader(extractors.memo("fp32")), graph)

    def _in_int8(self, method: Method) -> Variant:
        assert self._extractors
        reader = Reader(self._extractors.of(method), self._int8, self._extractors.memo("int8"))
        return Variant("int8", method, reader, self._int8)

    def _refitted(self, task: Task, graph: Graph) -> Method:
        """Return the method whose head suits `graph`: the twin, if the head has a closed form."""
        if not self._setup.refits_head:
            return self._method
        if not self._twin:
            self._twin = with_int8_head(self._setup.new_method())
            self._twin.network.backbone.load_state_dict(self._method.network.backbone.state_dict())
        with as_graph(self._twin.network.backbone, graph, self._train):
            fit_head(self._twin, task, self._setup.training, self._train)
        return self._twin


def choose(choices: Choices, accuracies: list[float]) -> tuple[Variant, dict[str, float]]:
    """Return the variant to deploy, given each one's accuracy, and the `int8/` metrics."""
    if len(choices.variants) == 1:
        return choices.variants[0], choices.metrics
    lost_points = accuracies[0] - accuracies[1]
    is_better = lost_points < 1 - 1e-9 and choices.metrics[metric.INT8_SPEED_UP] >= _LEAST_SPEED_UP
    in_fp32, in_int8 = choices.variants
    return in_int8 if is_better else in_fp32, choices.metrics | {
        metric.INT8_LOST_POINTS: lost_points
    }


def with_int8_head(method: Method) -> Method:
    """Round RanPAC's random layer, which would be most of an int8 model's size."""
    head = method.network.head
    if isinstance(head, RandomFeatureHead) and not head.in_int8:
        head.in_int8 = Int8Layer(head.projection)
    return method
