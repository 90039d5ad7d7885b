"""Gives the closed-form learner its backbone as an ONNX graph. Only an export needs torch."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from recil.config.settings import Settings
from recil.models.graph import Graph
from recil.runs.cache import RunCache
from recil.runs.folder import BACKBONE, INITIAL_WEIGHTS, Run
from recil.support.files import file_sha256, fingerprint, write_file
from recil.support.host import home
from recil.support.logs import log


class ExportedBackbone(NamedTuple):
    graph: Graph
    weights: bytes  # as safetensors, from which torch can export it again or explain it

    def store_in(self, run: Run) -> None:
        write_file(run.folder / INITIAL_WEIGHTS, self.weights)
        store_graph(run, self.graph)


def new_backbone(settings: Settings) -> ExportedBackbone:
    """Return a new run's backbone. It is exported once for each machine."""
    folder = Path(settings.backbone)
    files = sorted(folder.iterdir()) if folder.is_absolute() and folder.is_dir() else []
    weights = settings.resnet18_weights if settings.pretrained else settings.seed
    name = hashlib.sha256(repr((folder, weights, settings.image_size)).encode()).hexdigest()[:16]
    cache, key = RunCache(home()), repr([*map(fingerprint, files)])
    graph, stored = (cache.get(f"backbone-{name}.{kind}", key) for kind in ("graph", "weights"))
    if graph and stored:
        return ExportedBackbone(Graph(graph), stored)
    exported = _exported(settings, None)
    cache.put(f"backbone-{name}.graph", key, exported.graph.content)
    cache.put(f"backbone-{name}.weights", key, exported.weights)
    return exported


def stored_graph(run: Run) -> Graph:
    """Return the run's graph, which is exported from its initial weights if it is not whole."""
    path = run.folder / BACKBONE
    if path.is_file() and file_sha256(path) == run.results.backbone_sha256:
        return Graph(path.read_bytes())
    return _exported(run.results.recipe, run).graph


def store_graph(run: Run, graph: Graph) -> None:
    path = run.folder / BACKBONE
    if not (path.is_file() and file_sha256(path) == graph.sha256):
        write_file(path, graph.content)
    run.results.backbone_sha256 = graph.sha256


def _exported(settings: Settings, run: Run | None) -> ExportedBackbone:
    from recil.experiment.backbone_export import export_backbone  # it loads torch

    log.info(f"Exporting {settings.backbone} to ONNX")
    return ExportedBackbone(*export_backbone(settings, run))
