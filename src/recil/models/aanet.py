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
    """Change a ResNet to match the one in POD-AANets' code.

    Each stage loses its last ReLU, and each block's residual branch starts at zero. A pretrained
    ResNet is left as it is, since its weights would not survive the changes.

    Args:
        resnet: The network, which is changed in place.
        small_stem: Whether to replace a larger first convolution by a 3 × 3 one with stride 1.
    """
    if resnet.pretrained:
        return
    if small_stem and resnet.conv1.kernel_size != (3, 3):
        resnet.conv1 = nn.Conv2d(3, resnet.conv1.out_channels, kernel_size=3, padding=1, bias=False)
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
    batch normalisation. Train it on the parameters from `trainable_parameters`.

    Args:
        resnet: Becomes the plastic copy. The stable one starts with the same weights.
    """

    def __init__(self, resnet: ResNet) -> None:
        super().__init__()
        self.width = resnet.width
        self.mean = resnet.mean
        self.std = resnet.std
        self.plastic = resnet
        self.stable = deepcopy(resnet)

        convolutions = [module for module in self.stable.modules() if isinstance(module, nn.Conv2d)]
        for conv in convolutions:
            if not is_frozen(conv):
                parametrize.register_parametrization(conv, "weight", _KernelScales(conv))

    def forward(self, images: Tensor) -> Features:
        stages_done = self.plastic.stages_done(images)
        stable_input = images if stages_done else self.stable.stem(images)
        plastic_input = images if stages_done else self.plastic.stem(images)

        maps = []
        stage_pairs = list(zip(self.stable.stages, self.plastic.stages, strict=True))
        for stable_stage, plastic_stage in stage_pairs[stages_done:]:
            fused = (stable_stage(stable_input) + plastic_stage(plastic_input)) / 2
            maps.append(fused)
            stable_input = fused
            plastic_input = fused
        return Features(F.adaptive_avg_pool2d(maps[-1], 1).flatten(1), maps)


def trainable_parameters(backbone: Backbone) -> list[nn.Parameter]:
    """Return the parameters of `backbone`, except the fixed kernels of a `StableAndPlastic`."""
    return [
        parameter
        for name, parameter in backbone.named_parameters()
        if not name.endswith("weight.original")  # torch's name for a parametrised weight
    ]
