"""Gives the closed-form learner its backbone as ONNX graphs. Only an export needs torch."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from recil.config.settings import Settings
from recil.files import file_sha256, fingerprint, write_file
from recil.host import home
from recil.logs import log
from recil.models.graph import Graph
from recil.runs.cache import RunCache
from recil.runs.folder import BACKBONE, Run

if TYPE_CHECKING:
    from recil.classifier.backbone_export import Exporter


class BackboneGraphs:
    """A backbone's graph for each pooling: a stored `run`'s, or else this machine's cached one."""

    def __init__(self, settings: Settings, run: Run | None = None) -> None:
        self._settings, self._run = settings, run
        self._graphs: dict[str, Graph] = {}

    def __getitem__(self, pooling: str) -> Graph:
        if pooling not in self._graphs:
            self._graphs[pooling] = self._stored(pooling) or Graph(self._content(pooling))
        return self._graphs[pooling]

    @property
    def weights(self) -> bytes:
        """The weights as safetensors, from which torch can export or explain the backbone."""
        return self._content("weights")

    @property
    def licence(self) -> str | None:
        return json.loads(self._content("licence"))

    def close(self) -> None:
        while self._graphs:
            self._graphs.popitem()[1].close()

    def _stored(self, pooling: str) -> Graph | None:
        if not (self._run and (path := self._run.folder / BACKBONE).is_file()):
            return None
        graph = Graph(path.read_bytes())
        is_whole = graph.sha256 == self._run.results.backbone_sha256
        return graph if is_whole and graph.facts["pooling"] == pooling else None

    def _content(self, kind: str) -> bytes:
        if self._run:
            return self._exporter.content(kind)
        settings, cache = self._settings, RunCache(home())
        folder = Path(settings.backbone)
        files = sorted(folder.iterdir()) if folder.is_absolute() and folder.is_dir() else []
        weights = settings.resnet18_weights if settings.pretrained else settings.seed
        digest = hashlib.sha256(repr((folder, weights, settings.image_size)).encode()).hexdigest()
        name, key = f"backbone-{digest[:16]}.{kind}", repr([*map(fingerprint, files)])
        if not (content := cache.get(name, key)):
            cache.put(name, key, content := self._exporter.content(kind))
        return content

    @cached_property
    def _exporter(self) -> "Exporter":
        from recil.classifier.backbone_export import Exporter  # it loads torch

        log.info(f"Exporting {self._settings.backbone} to ONNX")
        return Exporter(self._settings, self._run)


def store_graph(run: Run, graph: Graph) -> None:
    path = run.folder / BACKBONE
    if not (path.is_file() and file_sha256(path) == graph.sha256):
        write_file(path, graph.content)
