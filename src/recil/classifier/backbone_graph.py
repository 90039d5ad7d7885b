"""Gives the classifier its backbone as ONNX graphs. Only an export needs torch."""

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
    from recil.classifier.backbone_export import BackboneExporter


class BackboneGraphs:
    """A backbone's ONNX graph for each pooling, each loaded when it is first asked for.

    A stored `run` has the graph that it uses in its folder. For a new run, the graphs come from
    the cache in recil's home. What is in neither place is exported.
    """

    def __init__(self, settings: Settings, run: Run | None = None) -> None:
        self._settings = settings
        self._run = run
        self._graphs: dict[str, Graph] = {}

    def load(self, pooling: str) -> Graph:
        if pooling not in self._graphs:
            self._graphs[pooling] = self._stored_graph(pooling) or Graph(self._artifact(pooling))
        return self._graphs[pooling]

    @property
    def weights(self) -> bytes:
        """The weights as safetensors, from which torch can export or explain the backbone."""
        return self._artifact("weights")

    @property
    def licence(self) -> str | None:
        return json.loads(self._artifact("licence"))

    def close(self) -> None:
        for graph in self._graphs.values():
            graph.close()
        self._graphs.clear()

    def _stored_graph(self, pooling: str) -> Graph | None:
        """Return the graph in the run's folder, if it is undamaged and has this pooling."""
        if self._run is None:
            return None
        path = self._run.folder / BACKBONE
        if not path.is_file():
            return None
        graph = Graph(path.read_bytes())
        is_undamaged = graph.sha256 == self._run.results.backbone_sha256
        return graph if is_undamaged and graph.facts["pooling"] == pooling else None

    def _artifact(self, artifact: str) -> bytes:
        if self._run:
            return self._exporter.export(artifact)
        cache = RunCache(home())
        name = f"backbone-{_backbone_id(self._settings)}.{artifact}"
        key = _files_fingerprint(Path(self._settings.backbone))
        content = cache.get(name, key)
        if not content:
            content = self._exporter.export(artifact)
            cache.put(name, key, content)
        return content

    @cached_property
    def _exporter(self) -> "BackboneExporter":
        from recil.classifier.backbone_export import BackboneExporter  # it loads torch

        log.info(f"Exporting {self._settings.backbone} to ONNX")
        return BackboneExporter(self._settings, self._run)


def _backbone_id(settings: Settings) -> str:
    """Return a hash of the settings that an export depends on."""
    weights = settings.resnet18_weights if settings.pretrained else settings.seed
    description = repr((Path(settings.backbone), weights, settings.image_size))
    return hashlib.sha256(description.encode()).hexdigest()[:16]


def _files_fingerprint(backbone: Path) -> str:
    """Return a text that changes with the backbone's files, if it is a local folder."""
    is_folder = backbone.is_absolute() and backbone.is_dir()
    files = sorted(backbone.iterdir()) if is_folder else []
    return repr([fingerprint(file) for file in files])


def store_graph(run: Run, graph: Graph) -> None:
    """Write the graph into the run's folder, unless it is there already."""
    path = run.folder / BACKBONE
    if not (path.is_file() and file_sha256(path) == graph.sha256):
        write_file(path, graph.content)
