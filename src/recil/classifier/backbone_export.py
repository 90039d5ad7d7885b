"""Exports a frozen backbone, with features from all its depths, for the closed-form learner."""

import json

import torch
from torch import nn

from recil.config.settings import Settings
from recil.errors import InputError
from recil.inference.export import export_failure
from recil.inference.extractor import Extractor
from recil.models.backbone import Classifier
from recil.models.flops import spent_flops
from recil.models.layers import AllDepths
from recil.runs.folder import Run
from recil.training.checkpoint import as_safetensors
from recil.training.setup import initial_backbone


class Exporter:
    """Exports a stored run's backbone, or else a new run's."""

    def __init__(self, settings: Settings, run: Run | None) -> None:
        self._settings, self._backbone = (
            settings,
            initial_backbone(settings, run.initial_weights_file if run else None),
        )

    @torch.no_grad()
    def content(self, kind: str) -> bytes:
        """Return the `weights`, their `licence`, or the graph of a pooling."""
        backbone, size_px = self._backbone, self._settings.image_size
        if kind == "licence":
            return json.dumps(backbone.licence).encode()
        if kind == "weights":
            return as_safetensors(backbone.state_dict(), backbone.description)
        images = torch.randn(2, 3, size_px, size_px, generator=torch.Generator().manual_seed(0))
        try:
            features = AllDepths(backbone, kind).eval()
            extractor = Extractor(Classifier(features, nn.Identity()), with_depths=True)
            graph = extractor.export(
                size_px,
                pooling=features.pooling,
                training_flops=spent_flops(lambda: features(images[:1])),
                parameters=sum(one.numel() for one in features.parameters()),
                part_widths=features.part_widths,
                mean=backbone.mean,
                std=backbone.std,
            )
            if not extractor.is_matched_by(graph, images):
                raise ValueError("the graph's features differ from PyTorch's")
        except Exception as error:  # each architecture fails in its own way
            cause = f"With {self._settings.backbone}, {export_failure(error)}."
            raise InputError(cause, "Choose another --backbone.") from None
        return graph.content
