"""Gives the classifier its backbone as ONNX graphs. Only an export needs torch."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from recil.classifier.recipe import Recipe
from recil.config.settings import Settings
from recil.files import fingerprint, write_file
from recil.host import home
from recil.logs import log
from recil.models.graph import Graph
from recil.runs.cache import RunCache
from recil.runs.folder import BACKBONE, Run
from recil.shared_files import share_weights, whole_model

if TYPE_CHECKING:
    from recil.classifier.backbone_export import BackboneExporter


class BackboneGraphs:
    """The networks of each recipe as an ONNX graph, which is loaded when it is first asked for.

    A stored `run` has the graph that it uses in its folder. For a new run, the graphs come from
    the cache in recil's home. What is in neither place is exported.
    """

    def __init__(self, settings: Settings, run: Run | None = None) -> None:
        self._settings = settings
        self._run = run
        self._graphs: dict[str, Graph] = {}

    def load(self, recipe: Recipe) -> Graph:
        name = _graph_name(recipe.pooling, recipe.model_dump()["second_opinion"])
        if name not in self._graphs:
            graph = self._stored_graph(name)
            if graph is None:
                graph = Graph(self._cached(name, lambda: self._exporter.graph(recipe)))
            # A transformer has only one pooling, whichever is asked for.
            self._graphs[name] = graph
            self._graphs[_name_of(graph)] = graph
        return self._graphs[name]

    @property
    def weights(self) -> bytes:
        """The weights as safetensors, from which torch can export or explain the backbone."""
        return self._cached("weights", lambda: self._exporter.weights())

    @property
    def licence(self) -> str | None:
        return json.loads(self._cached("licence", lambda: self._exporter.licence()))

    def close(self) -> None:
        for graph in self._graphs.values():
            graph.close()
        self._graphs.clear()

    def _stored_graph(self, name: str) -> Graph | None:
        """Return the graph in the run's folder, if it is undamaged and has this name."""
        if self._run is None:
            return None
        graph = Graph(whole_model(self._run.folder / BACKBONE) or b"")
        is_undamaged = graph.sha256 == self._run.results.backbone_sha256
        return graph if is_undamaged and _name_of(graph) == name else None

    def _cached(self, artifact: str, export: Callable[[], bytes]) -> bytes:
        if self._run:
            return export()
        cache = RunCache(home())
        name = f"backbone-{_backbone_id(self._settings)}.{artifact}"
        key = _files_fingerprint(Path(self._settings.backbone))
        content = cache.get(name, key)
        if not content:
            content = export()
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


def _graph_name(pooling: str, second_opinion: Mapping[str, object] | None) -> str:
    if second_opinion is None:
        return pooling
    return f"{pooling}-{second_opinion['network']}-{second_opinion['size_px']}"


def _name_of(graph: Graph) -> str:
    return _graph_name(graph.facts["pooling"], graph.facts.get("second_opinion"))


def store_graph(run: Run, graph: Graph) -> None:
    """Write the graph into the run's folder, unless it is there already."""
    path = run.folder / BACKBONE
    if whole_model(path) != graph.content:
        write_file(path, graph.content)
        share_weights(path)
    run.results.backbone_sha256 = graph.sha256
