"""Builds the backbone that `--backbone` names."""

from collections.abc import Mapping

from safetensors.torch import load_file
from torch import Tensor

from recil.config.host import home_folder
from recil.config.settings import Settings
from recil.errors import InputError, suggest
from recil.models import resnet
from recil.models.backbone import Backbone

_RESNETS = {"resnet18": resnet.resnet18, "resnet32": resnet.resnet32, "tiny": resnet.tiny}
_RESNET18_WEIGHTS = "timm/resnet18.a1_in1k"


def build_backbone(name: str, pretrained: bool, size_px: int) -> Backbone:
    if name.startswith("timm:"):
        return _from_timm(name.removeprefix("timm:"), pretrained, size_px)
    if name not in _RESNETS:
        raise InputError(f"There is no backbone '{name}'.", suggest(name, [*_RESNETS, "timm:NAME"]))
    if pretrained and name != "resnet18":
        raise InputError(
            f"{name} has no pretrained weights.",
            "Use --backbone resnet18 or timm:NAME, or leave --pretrained out.",
        )
    backbone = _RESNETS[name]()
    backbone.pretrained = pretrained
    if pretrained:
        weights = load_file(_download_weights(_RESNET18_WEIGHTS))
        backbone.load_state_dict({key: weights[key] for key in backbone.state_dict()})
    return backbone


def rebuild_backbone(
    settings: Settings, weights: Mapping[str, Tensor], description: Mapping[str, str]
) -> Backbone:
    """A run's initial backbone, from what the run has stored. Nothing is downloaded."""
    backbone = build_backbone(settings.backbone, False, settings.image_size)
    backbone.pretrained = settings.pretrained
    backbone.load_state_dict(weights)
    return backbone


def _download_weights(repository: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, "model.safetensors", cache_dir=home_folder("downloads"))
    except Exception as error:  # the hub's errors share no base with those of its HTTP client
        raise InputError(
            f"Cannot download {repository} from the Hugging Face hub: {error}",
            "Connect once, or copy RECIL_HOME/downloads from a machine that has it, "
            "or train from scratch with --pretrained false.",
        ) from None


def _from_timm(name: str, pretrained: bool, size_px: int) -> Backbone:
    from recil.models.timm_backbone import TimmBackbone  # timm takes seconds to import

    try:
        return TimmBackbone(name, pretrained, size_px, home_folder("downloads"))
    except InputError:
        raise
    except Exception as error:  # each architecture fails in its own way
        raise InputError(
            f"Cannot build timm's {name} for {size_px} px: {error}",
            "Check the name, --image-size and, with --pretrained true, "
            "the connection to the Hugging Face hub.",
        ) from None
