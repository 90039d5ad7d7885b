"""Wraps a model of the timm library as a backbone."""

import inspect
from collections.abc import Callable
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

_STAGES = 4


def by_name(
    name: str, pretrained: bool, size_px: int, download: Callable[[str, str], Path]
) -> Backbone:
    if not timm.is_model(name):
        raise InputError(
            f"timm has no model '{name}'.",
            suggest(name, timm.list_models(), "timm.list_models() lists the valid names."),
        )
    config = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {"img_size": size_px} if config and config.fixed_input_size else {}
    if pretrained and config and config.hf_hub_id:
        of_open_clip = "open_clip" in (config.hf_hub_filename or "")
        file = download(config.hf_hub_id, f"{'open_clip_' * of_open_clip}model.safetensors")
        options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
    return TimmBackbone(name, pretrained, size_px, **options)


def from_folder(folder: Path, config: dict[str, Any], pretrained: bool, size_px: int) -> Backbone:
    is_fixed = config.get("pretrained_cfg", config).get("fixed_input_size")
    sizing = {"img_size": size_px} if is_fixed else {}
    return TimmBackbone(f"local-dir:{folder}", pretrained, size_px, **sizing)


class TimmBackbone(Backbone):
    def __init__(self, name: str, pretrained: bool, size_px: int, **options: Any) -> None:
        super().__init__()
        self.pretrained, self.size_px = pretrained, size_px
        self.model: Any = timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
        if not hasattr(self.model, "forward_intermediates"):
            raise InputError(
                f"timm's {name} does not expose its feature maps.", "Choose another --backbone."
            )
        if "img_size" not in options and hasattr(self.model, "set_input_size"):
            # Otherwise each pass resamples the position embeddings, which ONNX cannot express.
            self.model.set_input_size(img_size=(size_px, size_px))
        self.licence = self.model.pretrained_cfg.get("license") if pretrained else None
        self.mean, self.std = (tuple(self.model.pretrained_cfg[key]) for key in ("mean", "std"))
        with torch.no_grad():
            self.width = self.eval()(torch.zeros(1, 3, size_px, size_px)).pooled.shape[1]

    def forward(self, images: Tensor) -> Features:
        last, maps = self.model.forward_intermediates(images, indices=_STAGES)
        return Features(self.model.forward_head(last, pre_logits=True), maps)

    def depths(self, images: Tensor) -> Depths:
        intermediates = partial(self.model.forward_intermediates, images, intermediates_only=True)
        if "return_prefix_tokens" not in inspect.signature(intermediates).parameters:
            return means_of_maps(intermediates(indices=_STAGES))
        states = intermediates(  # a vision transformer's tokens
            indices=evenly_spaced_blocks(len(self.model.blocks)),
            norm=True,
            output_fmt="NLC",
            return_prefix_tokens=True,
        )
        if isinstance(states[0], Tensor):
            return summaries_of_tokens(states, prefix_tokens=0)
        joined = [torch.cat([prefix, patches], 1) for patches, prefix in states]
        return summaries_of_tokens(joined, self.model.num_prefix_tokens)
