"""Exports a frozen backbone, with features from all its depths, for the classifier."""

import json

import torch
from torch import nn

from recil.config.settings import Settings
from recil.errors import InputError
from recil.inference.export import export_failure
from recil.inference.extractor import Extractor
from recil.models.all_depths import AllDepths
from recil.models.backbone import Classifier
from recil.models.flops import spent_flops
from recil.models.graph import Graph
from recil.runs.folder import Run
from recil.training.checkpoint import as_safetensors
from recil.training.setup import initial_backbone


class BackboneExporter:
    """Exports a stored run's backbone, or else a new run's."""

    def __init__(self, settings: Settings, run: Run | None) -> None:
        self._settings = settings
        self._backbone = initial_backbone(settings, run.initial_weights_file if run else None)

    @torch.no_grad()
    def export(self, artifact: str) -> bytes:
        """Return the "weights", their "licence", or the ONNX graph of the pooling of that name."""
        backbone = self._backbone
        if artifact == "licence":
            return json.dumps(backbone.licence).encode()
        if artifact == "weights":
            return as_safetensors(backbone.state_dict(), backbone.description)
        try:
            return self._graph(pooling=artifact).content
        except Exception as error:  # each architecture fails in its own way
            cause = f"With {self._settings.backbone}, {export_failure(error)}."
            raise InputError(cause, "Choose another --backbone.") from None

    def _graph(self, pooling: str) -> Graph:
        backbone = self._backbone
        size_px = self._settings.image_size
        images = torch.randn(2, 3, size_px, size_px, generator=torch.Generator().manual_seed(0))
        network = AllDepths(backbone, pooling).eval()
        extractor = Extractor(Classifier(network, nn.Identity()), with_depths=True)
        graph = extractor.export(
            size_px,
            pooling=network.pooling,
            training_flops=spent_flops(lambda: network(images[:1])),
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            part_widths=network.part_widths,
            mean=backbone.mean,
            std=backbone.std,
        )
        if not extractor.is_matched_by(graph, images):
            raise ValueError("the graph's features differ from PyTorch's")
        return graph
