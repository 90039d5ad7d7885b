"""Exports and quantises a method's extractor, and reuses a frozen one from task to task."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import torch
from torch import Tensor

from recil.data.framing import framing_of
from recil.data.pixel_store import open_store
from recil.experiments.reader import Memo, Reader
from recil.inference.extractor import Extractor
from recil.inference.precision import CALIBRATION_PHOTOS, evenly_spaced
from recil.learning.frozen_method import FrozenBackboneMethod
from recil.learning.method import Method
from recil.models.backbone import Backbone
from recil.models.discriminant import Floats
from recil.models.graph import Graph
from recil.runs.cache import RunCache
from recil.training.frozen_forward import as_graph, gains_from_bf16, in_bf16, replaced
from recil.training.loader import ImageLoader
from recil.training.method_lookup import source_sha256
from recil.training.setup import Setup

_CHECKED_PHOTOS = 3
_GRAPH = "extractor"


class Extractors:
    """The forms of one extractor, each made when it is first needed.

    The backbone's weights must not change after that.
    """

    def __init__(
        self, setup: Setup, method: Method, cache: RunCache | None, train: ImageLoader, ids: Tensor
    ) -> None:
        """Prepare to check and calibrate on some of the training photos `ids`."""
        self._setup, self._train, self._ids = setup, train, ids
        self._extractor = Extractor(method.network, setup.has_depths)
        self.is_lasting = not method.trains_backbone and method.network.is_plain
        self._is_frozen = isinstance(method, FrozenBackboneMethod)
        self._cache = cache if self.is_lasting else None
        self._memos: dict[Graph | None, Memo] = {}

    @cached_property
    def fp32(self) -> Graph | None:
        """The exported extractor, or None if it cannot be exported faithfully."""
        if self._cache and (content := self._cache.get(_GRAPH, self._key)):
            return Graph(content)
        with suppress(Exception):  # the task's own export will name the cause
            graph = self._extractor.export(self._train.size_px)
            if self._extractor.is_matched_by(graph, self._images(_CHECKED_PHOTOS)):
                if self._cache:
                    self._cache.put(_GRAPH, self._key, graph.content)
                return graph
        return None

    @property
    def calibration_images(self) -> Floats:
        return self._images(CALIBRATION_PHOTOS).contiguous().numpy()

    @contextmanager
    def faster(
        self, method: Method, loader: ImageLoader, int8: Graph | None, backbone: Backbone
    ) -> Iterator[Backbone]:
        """Yield the fastest form of a step's backbone, for a closed-form head's features."""
        setup, slow, fast = self._setup, method.network.backbone, None
        graph, engine = int8, setup.training.engine
        if self._is_frozen and engine.is_fast and not int8:
            is_mixed = engine.in_bf16 and getattr(setup.method_settings, "mixed_precision", False)
            if is_mixed and gains_from_bf16(slow, setup.device):
                fast = replaced(backbone, slow, in_bf16(slow, engine, loader))
            elif setup.device.type == "cpu":
                graph = self.fp32
        if graph and (by_graph := replaced(backbone, slow, as_graph(graph))):
            with loader.sharing_cores():
                yield by_graph
        else:
            yield fast or backbone

    def reader(self, method: Method | None = None, int8: Graph | None = None) -> Reader:
        """Return a reader. With a `method`, it has that one's head, and remembers each photo."""
        by_graph = self._is_frozen and self._setup.device.type == "cpu"
        graph = int8 or (self.fp32 if by_graph else None)
        if method is None:
            return Reader(self._extractor, graph)
        if int8 not in self._memos:
            stored = self._cache.get(*self._memo_entry(int8)) if self._cache else None
            digests = open_store(framing_of(self._setup.settings)).digests()
            self._memos[int8] = Memo(digests, stored)
        return Reader(Extractor(method.network, self._setup.has_depths), graph, self._memos[int8])

    def store_memos(self) -> None:
        for int8, memo in self._memos.items():
            if self._cache and memo.has_grown:
                self._cache.put(*self._memo_entry(int8), memo.as_bytes())

    def _memo_entry(self, int8: Graph | None) -> tuple[str, str]:
        return ("features-int8", int8.sha256) if int8 else ("features-fp32", self._key)

    @cached_property
    def _key(self) -> str:
        """A digest of all that the fp32 extractor's outputs depend on."""
        setup = self._setup
        code = source_sha256(setup.method_type), torch.__version__
        digest = hashlib.sha256(repr((*code, setup.has_depths, setup.device.type)).encode())
        for tensor in self._extractor.network.backbone.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _images(self, count: int) -> Tensor:
        return self._train.images(self._ids[evenly_spaced(count, len(self._ids))]).cpu()
