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

from recil.errors import InputError, list_some
from recil.models.backbone import (
    Backbone,
    Depths,
    Features,
    evenly_spaced_blocks,
    means_of_maps,
    summaries_of_tokens,
)
from recil.models.downloads import PREPROCESSOR_FILE

_STAGES = 4  # how many of the last hidden states are the feature maps
# Eager attention can be traced and its FLOPs counted. No code from the folder or the hub is run.
_LOAD_OPTIONS = {"attn_implementation": "eager", "trust_remote_code": False, "dtype": torch.float32}

transformers.logging.set_verbosity_error()  # or it warns about the unused classifier weights
transformers.logging.disable_progress_bar()


class HfBackbone(Backbone):
    """The image model that transformers has saved in `folder`, for images of `size_px`."""

    def __init__(self, folder: Path, pretrained: bool, size_px: int) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.size_px = size_px
        self.model = _load_model(folder, pretrained)
        self.mean, self.std = _read_normalisation(folder)

        self._forward_options = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            self._forward_options["interpolate_pos_encoding"] = True
        for module in self.model.modules():
            interpolates = hasattr(module, "interpolate_pos_encoding")
            if interpolates and hasattr(module, "position_embeddings"):
                module.interpolate_pos_encoding = MethodType(_positions_of_fixed_size, module)

        self.eval()
        with torch.no_grad():
            blank = torch.zeros(1, 3, size_px, size_px)
            self.width = self(blank).pooled.shape[1]
            difference = self._difference_from_the_library(folder) if pretrained else None
        if difference:
            raise InputError(
                f"recil would not compute {self.model.config.model_type} as its authors do: "
                f"{difference}.",
                "Choose another --backbone. timm has most of these models, as timm:NAME.",
            )

    def forward(self, images: Tensor) -> Features:
        output = self.model(pixel_values=images, **self._forward_options)
        maps = _feature_maps(output)
        pooled = getattr(output, "pooler_output", None)
        if pooled is None:
            pooled = _pool(output.last_hidden_state)
        return Features(pooled.flatten(1), maps)

    def depths(self, images: Tensor) -> Depths:
        output = self.model(pixel_values=images, **self._forward_options)
        embeddings, *states = output.hidden_states
        has_stages = embeddings.dim() == 4 or embeddings.shape != states[-1].shape
        if has_stages:
            return means_of_maps(_feature_maps(output))

        final_norm = self._final_norm()
        normed_states = [final_norm(states[block]) for block in evenly_spaced_blocks(len(states))]
        prefix_tokens = int(embeddings.shape[1]) - _grid_size(embeddings) ** 2
        return summaries_of_tokens(normed_states, prefix_tokens)

    def _final_norm(self) -> nn.Module:
        for name in ("layernorm", "post_layernorm"):
            if norm := getattr(self.model, name, None):
                return norm
        return nn.Identity()

    def _difference_from_the_library(self, folder: Path) -> str | None:
        """Return why recil's features would differ from the library's own, or None."""
        generator = torch.Generator().manual_seed(0)
        pixels = torch.randint(256, (3, self.size_px, self.size_px), generator=generator).byte()
        mean = torch.tensor(self.mean).view(3, 1, 1)
        std = torch.tensor(self.std).view(3, 1, 1)
        images = ((pixels / 255 - mean) / std)[None]

        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        processed = processor(pixels, do_resize=False, do_center_crop=False, return_tensors="pt")
        if not torch.allclose(processed["pixel_values"], images, atol=1e-3):
            return "its image processor does more than normalise the colours"
        if not torch.equal(self(images).maps[-1], self(images).maps[-1]):
            return "it masks patches at random"
        if isinstance(getattr(self.model, "norm", None), nn.LayerNorm):
            return "its features need a final norm that recil does not apply"
        return None


def _load_model(folder: Path, pretrained: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    options = dict(_LOAD_OPTIONS)
    model_class = transformers.MODEL_MAPPING[type(config)]
    if "add_pooling_layer" in inspect.signature(model_class).parameters:
        # A classifier's checkpoint has no weights for this layer, which would then be random.
        options["add_pooling_layer"] = False

    if pretrained:
        model, report = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **options
        )
        missing = sorted(key for key in report["missing_keys"] if "mask_token" not in key)
        if missing:
            raise InputError(
                f"The weights in {folder} lack {list_some(missing)}.", "Choose another --backbone."
            )
    else:
        model = transformers.AutoModel.from_config(config, **options)
    return getattr(model, "vision_model", model)  # only the image half of an image-text model


def _read_normalisation(folder: Path) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the mean and the standard deviation that the model's image processor uses."""
    config = json.loads((folder / PREPROCESSOR_FILE).read_bytes())
    if config.get("do_normalize", True) and "image_mean" in config:
        return tuple(config["image_mean"]), tuple(config["image_std"])
    return (0, 0, 0), (1, 1, 1)


def _positions_of_fixed_size(embeddings: Any, tokens: Tensor, height: int, width: int) -> Tensor:
    """Resample the position embeddings with sizes that a trace sees as constants.

    An ONNX runtime then resamples them once, instead of for each photo.
    """
    shape = [int(size) for size in tokens.shape[1:]]
    placeholder = tokens.new_zeros(1, *shape)
    interpolate = type(embeddings).interpolate_pos_encoding
    return interpolate(embeddings, placeholder, int(height), int(width))


def _feature_maps(output: Any) -> list[Tensor]:
    return [_as_map(state) for state in output.hidden_states[-_STAGES:]]


def _pool(state: Tensor) -> Tensor:
    """Return a hidden state's class token, or else its spatial mean."""
    has_class_token = state.dim() == 3 and state.shape[1] > _grid_size(state) ** 2
    if has_class_token:
        return state[:, 0]
    return _as_map(state).mean((2, 3))


def _grid_size(tokens: Tensor) -> int:
    """Return the number of patches along one side of the image."""
    return math.isqrt(int(tokens.shape[1]))


def _as_map(state: Tensor) -> Tensor:
    """Reshape patch tokens into a square feature map, dropping class and register tokens."""
    if state.dim() == 4:
        return state
    side = _grid_size(state)
    patches = state[:, -side * side :]
    return patches.transpose(1, 2).reshape(-1, state.shape[2], side, side)
