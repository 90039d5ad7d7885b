"""Exports and quantises a method's extractor, and reuses a frozen one from task to task."""

import hashlib
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recil.data.framing import framing_of
from recil.data.pixel_store import open_store
from recil.experiment.reader import Memo, Reader
from recil.experiment.setup import Setup
from recil.learning.method import Method
from recil.models.extractor import Extractor
from recil.models.graph import TOLERATED_DEVIATION, Graph, deviation
from recil.runs.cache import RunCache
from recil.support.errors import reason_for
from recil.training.frozen_forward import as_graph, gains_from_bf16, in_bf16
from recil.training.loader import ImageLoader

_CALIBRATION_PHOTOS = 64
_CHECKED_PHOTOS = 3
_GRAPH = "extractor"


class Extractors:
    """The forms of one extractor, each made when it is first needed.

    The backbone's weights must not change after that.
    """

    def __init__(
        self, setup: Setup, method: Method, cache: RunCache | None, train: ImageLoader, ids: Tensor
    ) -> None:
        """Prepare to calibrate on some of the training photos `ids`."""
        self._setup, self._method, self._train, self._ids = setup, method, train, ids
        self._cache = cache if has_lasting_extractor(method) else None
        self._memos: dict[str, tuple[str, Memo]] = {}
        self.fault: str | None = None  # why there is no int8 form

    def of(self, method: Method) -> Extractor:
        return Extractor(method.network, self._setup.has_depths)

    @cached_property
    def fp32(self) -> Graph | None:
        """The exported extractor, or None if it cannot be exported faithfully."""
        if self._cache and (content := self._cache.get(_GRAPH, self._key)):
            return Graph(content)
        extractor, images = self.of(self._method).on_cpu(), self._images(_CHECKED_PHOTOS).cpu()
        with suppress(Exception), torch.no_grad():  # the task's own export will name the cause
            graph = extractor.export(self._train.size_px)
            if max(map(deviation, graph(images), extractor(images))) <= TOLERATED_DEVIATION:
                if self._cache:
                    self._cache.put(_GRAPH, self._key, graph.content)
                return graph
        return None

    @cached_property
    def int8(self) -> Graph | None:
        from recil.models.quantise import quantised  # slow to import

        if self.fp32 is None:
            self.fault = "its backbone cannot be exported faithfully"
            return None
        try:
            return quantised(self.fp32, self._images(_CALIBRATION_PHOTOS))
        except Exception as error:  # each architecture fails in its own way
            self.fault = f"it cannot be quantised: {reason_for(error)}"
            return None

    def keep_int8(self, graph: Graph | None, is_required: bool) -> None:
        """Go on with the last joint task's int8 form, since the head is fitted to its features."""
        self.int8 = graph
        if is_required and graph is None:
            self.fault = "its last joint task could not be quantised (try --joint-update now)"

    def prepare(self, in_int8: bool) -> Graph | None:
        """Make the form that the next task needs now, rather than inside its window."""
        return self.int8 if in_int8 else self.fp32

    @cached_property
    def int8_speed_up(self) -> float | None:
        if not (self.fp32 and self.int8):
            return None
        return self.int8.speed_up_over(self.fp32, self._images(1)[0])

    def fastest_forward(self, loader: ImageLoader) -> AbstractContextManager[object]:
        """Return the context that gives a closed-form head its features soonest, int8 aside."""
        setup, backbone = self._setup, self._method.network.backbone
        if not (setup.refits_head and (engine := setup.training.engine).is_fast):
            return nullcontext()
        is_mixed = engine.in_bf16 and getattr(setup.method_settings, "mixed_precision", False)
        if is_mixed and gains_from_bf16(backbone, setup.device):
            return in_bf16(backbone, engine, loader)
        if setup.device.type == "cpu" and self.fp32:
            return as_graph(backbone, self.fp32, loader)
        return nullcontext()

    def reader(self, memo: Memo | None = None) -> Reader:
        """Return the reader of the fp32 model."""
        by_graph = self._setup.refits_head and self._setup.device.type == "cpu"
        return Reader(self.of(self._method), self.fp32 if by_graph else None, memo)

    def memo(self, precision: str) -> Memo:
        """Return the memo of the extractor's outputs in `precision`."""
        if precision not in self._memos:
            key, stored = "", None
            if self._cache:
                graph = self.int8 if precision == "int8" else None
                key = hashlib.sha256(graph.content).hexdigest() if graph else self._key
                stored = self._cache.get(f"features-{precision}", key)
            digests = open_store(framing_of(self._setup.settings)).digests()
            self._memos[precision] = key, Memo(digests, stored)
        return self._memos[precision][1]

    def store_memos(self) -> None:
        for precision, (key, memo) in self._memos.items():
            if self._cache and memo.has_grown:
                self._cache.put(f"features-{precision}", key, memo.as_bytes())

    @cached_property
    def _key(self) -> str:
        """A digest of all that the fp32 extractor's outputs depend on."""
        setup, method = self._setup, self._method
        facts = (setup.method_sha256, setup.has_depths, setup.device.type, torch.__version__)
        digest = hashlib.sha256(repr(facts).encode())
        for tensor in method.network.backbone.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _images(self, count: int) -> Tensor:
        spaced = np.unique(np.linspace(0, len(self._ids) - 1, count).round().astype(int))
        return self._train.images(self._ids[spaced])


def has_lasting_extractor(method: Method) -> bool:
    """Return whether the method's extractor stays the same from one joint task to the next."""
    return not method.trains_backbone and method.network.is_plain
