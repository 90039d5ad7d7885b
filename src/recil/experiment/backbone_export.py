"""Exports a frozen backbone, with features from all its depths, for the closed-form learner."""

import torch
from torch import nn

from recil.config.settings import Settings
from recil.experiment.setup import initial_backbone
from recil.models.backbone import Classifier
from recil.models.export import export_failure
from recil.models.extractor import Extractor
from recil.models.flops import spent_flops
from recil.models.graph import Graph
from recil.models.layers import AllDepths
from recil.runs.checkpoint import as_safetensors
from recil.runs.folder import Run
from recil.support.errors import InputError


@torch.no_grad()
def export_backbone(settings: Settings, run: Run | None) -> tuple[Graph, bytes]:
    """Return the graph and the weights of a stored run's backbone, or else of a new run's."""
    backbone, size_px = initial_backbone(settings, run), settings.image_size
    weights = as_safetensors(backbone.state_dict(), backbone.description)
    features = AllDepths(backbone).eval()
    extractor = Extractor(Classifier(features, nn.Identity()), with_depths=True)
    images = torch.randn(2, 3, size_px, size_px, generator=torch.Generator().manual_seed(0))
    try:
        graph = extractor.export(
            size_px,
            training_flops=spent_flops(lambda: features(images[:1])),
            parameters=sum(one.numel() for one in features.parameters()),
            part_widths=features.part_widths,
            mean=backbone.mean,
            std=backbone.std,
        )
        if not extractor.is_matched_by(graph, images):
            raise ValueError("the graph's features differ from PyTorch's")
    except Exception as error:  # each architecture fails in its own way
        raise InputError(
            f"With {settings.backbone}, {export_failure(error)}.", "Choose another --backbone."
        ) from None
    return graph, weights
