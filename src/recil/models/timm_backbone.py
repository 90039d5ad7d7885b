"""Any model of the timm library as a backbone."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from recil.errors import InputError, suggest
from recil.models.backbone import Backbone, Features

_STAGES = 4


class TimmBackbone(Backbone):
    def __init__(self, name: str, pretrained: bool, size_px: int, downloads: Path) -> None:
        super().__init__()
        if not timm.is_model(name):
            raise InputError(
                f"timm has no model '{name}'.",
                suggest(name, timm.list_models(), "timm.list_models() names those that it has."),
            )
        self.pretrained = pretrained
        config = timm.get_pretrained_cfg(name)
        sizing = {"img_size": size_px} if config and config.fixed_input_size else {}
        self.model: Any = timm.create_model(
            name, pretrained=pretrained, num_classes=0, cache_dir=downloads, **sizing
        )
        if not hasattr(self.model, "forward_intermediates"):
            raise InputError(
                f"timm's {name} does not give out its feature maps.", "Choose another --backbone."
            )
        self.mean, self.std = self.model.pretrained_cfg["mean"], self.model.pretrained_cfg["std"]
        with torch.no_grad():
            self.width = self.eval()(torch.zeros(1, 3, size_px, size_px)).pooled.shape[1]

    def forward(self, images: Tensor) -> Features:
        last, maps = self.model.forward_intermediates(images, indices=_STAGES)
        return Features(self.model.forward_head(last, pre_logits=True), maps)
