"""Exports a method's extractor, chooses its fastest form, and reuses a frozen one across tasks."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import torch
from torch import Tensor

from recil.config.presets import BUILT_IN_METHODS
from recil.data.framing import framing_of
from recil.data.pixel_store import open_store
from recil.experiments.network_runner import ExtractorCache, NetworkRunner
from recil.inference.extractor import Extractor
from recil.inference.precision import CALIBRATION_PHOTOS, evenly_spaced
from recil.learning.frozen_method import FrozenBackboneMethod
from recil.learning.method import Method
from recil.logs import log
from recil.models.backbone import Backbone
from recil.models.graph import Graph
from recil.models.rows import Floats
from recil.runs.cache import RunCache
from recil.training.frozen_forward import as_graph, gains_from_bf16, in_bf16, replaced
from recil.training.loader import ImageLoader
from recil.training.method_lookup import source_sha256
from recil.training.setup import ExperimentSetup

_CHECKED_PHOTOS = 3
_GRAPH_ENTRY = "extractor"  # in the run's cache


class ExtractorForms:
    """The forms of one extractor: in torch, in bf16 or as an ONNX graph.

    Each is made when it is first needed. The backbone's weights must not change after that.

    Args:
        setup: The experiment.
        method: The method whose network has the extractor.
        run_cache: Where an extractor that never changes is kept, with its outputs: for the run's
            later jobs, or for the other cells of a sweep.
        loader: The photos on which an export is checked and calibrated.
        ids: Those of the loader's photos that may be used for that.
    """

    def __init__(
        self,
        setup: ExperimentSetup,
        method: Method,
        run_cache: RunCache | None,
        loader: ImageLoader,
        ids: Tensor,
    ) -> None:
        self._setup = setup
        self._loader = loader
        self._ids = ids
        self._extractor = Extractor(method.network, setup.has_depths)
        self._is_closed_form = isinstance(method, FrozenBackboneMethod)
        # Whether later tasks have the same extractor.
        self.is_reusable = not method.trains_backbone and method.network.is_plain
        self._run_cache = run_cache if self.is_reusable else None
        self._output_caches: dict[Graph | None, ExtractorCache] = {}  # by int8 graph, or None

    @cached_property
    def fp32(self) -> Graph | None:
        """The exported extractor, or None if it cannot be exported faithfully."""
        if self._run_cache and (content := self._run_cache.get(_GRAPH_ENTRY, self._fp32_key)):
            return Graph(content)
        if self.is_reusable:
            log.info(f"Exporting {self._setup.settings.backbone} to ONNX")
        with suppress(Exception):  # the task's own export will name the cause
            graph = self._extractor.export(self._loader.size_px)
            if self._extractor.is_matched_by(graph, self._sample_images(_CHECKED_PHOTOS)):
                if self._run_cache:
                    self._run_cache.put(_GRAPH_ENTRY, self._fp32_key, graph.content)
                return graph
        return None

    @property
    def calibration_images(self) -> Floats:
        """The normalised images on which the extractor is quantised."""
        return self._sample_images(CALIBRATION_PHOTOS).contiguous().numpy()

    @contextmanager
    def fastest_backbone(
        self, method: Method, loader: ImageLoader, int8: Graph | None, backbone: Backbone
    ) -> Iterator[Backbone]:
        """Yield a feature step's `backbone`, with the method's own in it in its fastest form."""
        setup = self._setup
        engine = setup.training.engine
        original = method.network.backbone

        graph = int8
        with_bf16 = None
        if self._is_closed_form and engine.is_fast and not int8:
            allows_bf16 = getattr(setup.method_settings, "mixed_precision", False)
            if engine.in_bf16 and allows_bf16 and gains_from_bf16(original, setup.device):
                with_bf16 = replaced(backbone, original, in_bf16(original, engine, loader))
            elif setup.device.type == "cpu":
                graph = self.fp32

        with_graph = replaced(backbone, original, as_graph(graph)) if graph else None
        if with_graph:
            with loader.sharing_cores():
                yield with_graph
        else:
            yield with_bf16 or backbone

    def runner(self, method: Method, int8: Graph | None) -> NetworkRunner:
        """Return a runner that has the head of `method`, and extracts each photo only once."""
        graph = int8 or self._fp32_if_faster()
        if int8 not in self._output_caches:
            stored = self._run_cache.get(*self._outputs_entry(int8)) if self._run_cache else None
            row_digests = open_store(framing_of(self._setup.settings)).digests()
            self._output_caches[int8] = ExtractorCache(row_digests, stored)
        extractor = Extractor(method.network, self._setup.has_depths)
        return NetworkRunner(extractor, graph, self._output_caches[int8])

    def uncached_runner(self) -> NetworkRunner:
        """Return a runner that does all the work at each call, so that it can be timed."""
        return NetworkRunner(self._extractor, self._fp32_if_faster())

    def store_outputs(self) -> None:
        """Keep the photos' outputs in the run's cache, if the extractor never changes."""
        if not self._run_cache:
            return
        for int8, cache in self._output_caches.items():
            if cache.has_grown:
                self._run_cache.put(*self._outputs_entry(int8), cache.as_bytes())

    def _fp32_if_faster(self) -> Graph | None:
        return self.fp32 if self._is_closed_form and self._setup.device.type == "cpu" else None

    def _outputs_entry(self, int8: Graph | None) -> tuple[str, str]:
        """Return the name and the key of the photos' outputs in the run's cache."""
        if int8:
            return "features-int8", int8.sha256
        return "features-fp32", self._fp32_key

    @cached_property
    def _fp32_key(self) -> str:
        """A digest of all that the fp32 extractor's outputs depend on."""
        setup = self._setup
        backbone = self._extractor.network.backbone
        # Any other method may have changed the backbone in ways that its description omits.
        is_built_in = setup.settings.method in BUILT_IN_METHODS
        is_unchanged = is_built_in and repr(backbone) == repr(setup.initial_backbone)
        method = (
            source_sha256(setup.method_type),
            setup.method_type.__qualname__,
            setup.method_settings.model_dump_json(),
        )
        conditions = (
            repr(backbone),
            backbone.mean,
            backbone.std,
            None if is_unchanged else method,
            self._loader.size_px,
            setup.has_depths,
            setup.device.type,
            torch.__version__,
        )
        digest = hashlib.sha256(repr(conditions).encode())
        for tensor in backbone.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _sample_images(self, count: int) -> Tensor:
        ids = self._ids[evenly_spaced(count, len(self._ids))]
        return self._loader.images(ids).cpu()
