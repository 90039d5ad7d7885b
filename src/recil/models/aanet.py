"""The backbone of Adaptive Aggregation Networks (Liu et al., CVPR 2021)."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from recil.models.backbone import Backbone, Features
from recil.models.freezing import is_frozen
from recil.models.resnet import ResNet


def adapt_resnet(resnet: ResNet, small_stem: bool) -> None:
    """Change `resnet` in place to match the ResNet in POD-AANets' code.

    A pretrained one is left as it is, since its weights would not survive the changes.
    """
    if resnet.pretrained:
        return
    if small_stem and resnet.conv1.kernel_size != (3, 3):
        resnet.conv1 = nn.Conv2d(3, resnet.conv1.out_channels, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(resnet.conv1.weight, mode="fan_out", nonlinearity="relu")
    last_blocks = [stage[-1] for stage in resnet.stages]
    for block in resnet.blocks:
        block.ends_in_relu = block not in last_blocks
        nn.init.zeros_(block.bn2.weight)


class _KernelScales(nn.Module):
    """Scales a convolution's kernels by one learned factor per output and input channel."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.ones_like(conv.weight[:, :, :1, :1]))

    def forward(self, kernels: Tensor) -> Tensor:
        return kernels * self.scales


class StableAndPlastic(Backbone):
    """Two copies of a ResNet. After each stage, both continue from the mean of their outputs.

    The plastic copy trains freely. The stable copy learns only a scale for each kernel, and its
    batch normalisation.
    """

    def __init__(self, resnet: ResNet) -> None:
        super().__init__()
        self.width, self.mean, self.std = resnet.width, resnet.mean, resnet.std
        self.plastic = resnet
        self.stable = deepcopy(resnet)
        for conv in [module for module in self.stable.modules() if isinstance(module, nn.Conv2d)]:
            if not is_frozen(conv):
                parametrize.register_parametrization(conv, "weight", _KernelScales(conv))

    def forward(self, images: Tensor) -> Features:
        maps = []
        done = self.plastic.stages_done(images)
        inputs = [images if done else half.stem(images) for half in (self.stable, self.plastic)]
        for stable, plastic in [*zip(self.stable.stages, self.plastic.stages, strict=True)][done:]:
            fused = (stable(inputs[0]) + plastic(inputs[1])) / 2
            maps.append(fused)
            inputs = [fused, fused]
        return Features(F.adaptive_avg_pool2d(maps[-1], 1).flatten(1), maps)


def trainable_parameters(backbone: Backbone) -> list[nn.Parameter]:
    """Return the backbone's parameters, except the fixed kernels of a stable branch."""
    named = backbone.named_parameters()
    return [parameter for name, parameter in named if not name.endswith("weight.original")]
