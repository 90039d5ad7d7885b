"""Wraps an image model of the transformers library as a backbone."""

import inspect
import json
import math
from pathlib import Path
from types import MethodType
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from recil.errors import InputError, name_some
from recil.models.backbone import (
    Backbone,
    Depths,
    Features,
    evenly_spaced_blocks,
    means_of_maps,
    summaries_of_tokens,
)

_STAGES = 4
# Eager attention can be traced and its FLOPs counted. No code from the folder or the hub is run.
_LOADING = {"attn_implementation": "eager", "trust_remote_code": False, "dtype": torch.float32}

transformers.logging.set_verbosity_error()  # or it warns about the unused classifier weights
transformers.logging.disable_progress_bar()


class HfBackbone(Backbone):
    def __init__(self, folder: Path, pretrained: bool, size_px: int) -> None:
        super().__init__()
        self.pretrained, self.size_px = pretrained, size_px
        self.model = _load(folder, pretrained)
        preprocessing = json.loads((folder / "preprocessor_config.json").read_bytes())
        if preprocessing.get("do_normalize", True) and "image_mean" in preprocessing:
            self.mean, self.std = (tuple(preprocessing[key]) for key in ("image_mean", "image_std"))
        else:
            self.mean, self.std = (0, 0, 0), (1, 1, 1)
        takes = inspect.signature(self.model.forward).parameters
        self._options = {name: True for name in ("interpolate_pos_encoding",) if name in takes}
        for module in self.model.modules():
            if hasattr(module, "interpolate_pos_encoding") and hasattr(
                module, "position_embeddings"
            ):
                module.interpolate_pos_encoding = MethodType(_positions_of_fixed_size, module)
        with torch.no_grad():
            self.width = self.eval()(torch.zeros(1, 3, size_px, size_px)).pooled.shape[1]
            if pretrained and (fault := self._difference_from_the_library(folder)):
                raise InputError(
                    f"recil would not compute {self.model.config.model_type} as its authors do: "
                    f"{fault}.",
                    "Choose another --backbone. timm has most of these models, as timm:NAME.",
                )

    def _difference_from_the_library(self, folder: Path) -> str | None:
        dice = torch.Generator().manual_seed(0)
        pixels = torch.randint(256, (3, self.size_px, self.size_px), generator=dice).byte()
        mean, std = (torch.tensor(one).view(3, 1, 1) for one in (self.mean, self.std))
        images = ((pixels / 255 - mean) / std)[None]
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        whole = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
        if not torch.allclose(processor(pixels, **whole)["pixel_values"], images, atol=1e-3):
            return "its image processor does more than normalise the colours"
        if not torch.equal(self(images).maps[-1], self(images).maps[-1]):
            return "it masks patches at random"
        if isinstance(getattr(self.model, "norm", None), nn.LayerNorm):
            return "its features need a final norm that recil does not apply"
        return None

    def forward(self, images: Tensor) -> Features:
        output = self.model(pixel_values=images, output_hidden_states=True, **self._options)
        maps = [_as_map(state) for state in output.hidden_states[-_STAGES:]]
        pooled, last = getattr(output, "pooler_output", None), output.last_hidden_state
        if pooled is None:
            has_class_token = last.dim() == 3 and last.shape[1] > _grid_size(last) ** 2
            pooled = last[:, 0] if has_class_token else _as_map(last).mean((2, 3))
        return Features(pooled.flatten(1), maps)

    def depths(self, images: Tensor) -> Depths:
        output = self.model(pixel_values=images, output_hidden_states=True, **self._options)
        embedded, *states = output.hidden_states
        if embedded.dim() == 4 or embedded.shape != states[-1].shape:  # a model with stages
            return means_of_maps([_as_map(state) for state in output.hidden_states[-_STAGES:]])
        norms = (getattr(self.model, name, None) for name in ("layernorm", "post_layernorm"))
        final_norm = next(filter(None, norms), nn.Identity())
        chosen = [final_norm(states[block]) for block in evenly_spaced_blocks(len(states))]
        return summaries_of_tokens(chosen, int(embedded.shape[1]) - _grid_size(embedded) ** 2)


def _positions_of_fixed_size(embeddings: Any, tokens: Tensor, height: int, width: int) -> Tensor:
    """Resample the position embeddings by plain numbers, so that a runtime does it only once."""
    like_tokens = tokens.new_zeros(1, *map(int, tokens.shape[1:]))
    return type(embeddings).interpolate_pos_encoding(
        embeddings, like_tokens, int(height), int(width)
    )


def _load(folder: Path, pretrained: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    # A classifier's checkpoint has no weights for the pooling layer, which would then be random.
    takes = inspect.signature(transformers.MODEL_MAPPING[type(config)]).parameters
    options = {**_LOADING, **{name: False for name in ("add_pooling_layer",) if name in takes}}
    if not pretrained:
        model = transformers.AutoModel.from_config(config, **options)
    else:
        model, report = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **options
        )
        if missing := sorted(key for key in report["missing_keys"] if "mask_token" not in key):
            raise InputError(
                f"The weights in {folder} lack {name_some(missing)}.", "Choose another --backbone."
            )
    return getattr(model, "vision_model", model)  # only the image half of an image-text model


def _grid_size(tokens: Tensor) -> int:
    return math.isqrt(int(tokens.shape[1]))


def _as_map(state: Tensor) -> Tensor:
    """Reshape patch tokens into a square feature map, dropping class and register tokens."""
    if state.dim() == 4:
        return state
    side = _grid_size(state)
    return state[:, -side * side :].transpose(1, 2).reshape(-1, state.shape[2], side, side)
