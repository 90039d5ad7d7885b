"""Wraps a model of the timm library as a backbone."""

import inspect
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from recil.errors import InputError, suggest
from recil.models.backbone import (
    Backbone,
    Depths,
    Features,
    evenly_spaced_blocks,
    means_of_maps,
    summaries_of_tokens,
)
from recil.models.downloads import WEIGHTS_FILE, download_weights

_STAGES = 4  # how many of the last stages or blocks give feature maps


class TimmBackbone(Backbone):
    """The model `name` without its head. `options` are passed to `timm.create_model`."""

    def __init__(self, name: str, pretrained: bool, size_px: int, **options: Any) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.size_px = size_px
        self.model: Any = timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
        if not hasattr(self.model, "forward_intermediates"):
            raise InputError(
                f"timm's {name} does not expose its feature maps.", "Choose another --backbone."
            )
        if "img_size" not in options and hasattr(self.model, "set_input_size"):
            # Otherwise each pass resamples the position embeddings, which ONNX cannot express.
            self.model.set_input_size(img_size=(size_px, size_px))

        config = self.model.pretrained_cfg
        self.licence = config.get("license") if pretrained else None
        self.mean = tuple(config["mean"])
        self.std = tuple(config["std"])

        self.eval()
        with torch.no_grad():
            blank = torch.zeros(1, 3, size_px, size_px)
            self.width = self(blank).pooled.shape[1]

    def forward(self, images: Tensor) -> Features:
        final_features, maps = self.model.forward_intermediates(images, indices=_STAGES)
        return Features(self.model.forward_head(final_features, pre_logits=True), maps)

    def depths(self, images: Tensor) -> Depths:
        intermediates = partial(self.model.forward_intermediates, images, intermediates_only=True)
        has_tokens = "return_prefix_tokens" in inspect.signature(intermediates).parameters
        if not has_tokens:
            return means_of_maps(intermediates(indices=_STAGES))

        states = intermediates(
            indices=evenly_spaced_blocks(len(self.model.blocks)),
            norm=True,
            output_fmt="NLC",
            return_prefix_tokens=True,
        )
        if isinstance(states[0], Tensor):  # a transformer without a class token
            return summaries_of_tokens(states, prefix_tokens=0)
        joined = [torch.cat([prefix, patches], 1) for patches, prefix in states]
        return summaries_of_tokens(joined, self.model.num_prefix_tokens)


def by_name(name: str, pretrained: bool, size_px: int) -> TimmBackbone:
    """Build one of timm's own models, and download its weights if it is to be pretrained."""
    if not timm.is_model(name):
        raise InputError(
            f"timm has no model '{name}'.",
            suggest(name, timm.list_models(), "timm.list_models() lists the valid names."),
        )

    config = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {}
    if config and config.fixed_input_size:
        options["img_size"] = size_px
    if pretrained and config and config.hf_hub_id:
        is_open_clip = "open_clip" in (config.hf_hub_filename or "")
        file = f"open_clip_{WEIGHTS_FILE}" if is_open_clip else WEIGHTS_FILE
        path = download_weights(config.hf_hub_id, file)
        options["pretrained_cfg_overlay"] = {"file": str(path), "custom_load": False}
    return TimmBackbone(name, pretrained, size_px, **options)


def from_folder(folder: Path, config: dict[str, Any], pretrained: bool, size_px: int) -> Backbone:
    """Load the model that timm has saved in `folder`. `config` is its `config.json`."""
    has_fixed_size = config.get("pretrained_cfg", config).get("fixed_input_size")
    options = {"img_size": size_px} if has_fixed_size else {}
    return TimmBackbone(f"local-dir:{folder}", pretrained, size_px, **options)
