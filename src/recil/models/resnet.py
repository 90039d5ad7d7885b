"""The ResNets that recil builds itself (He et al. 2016).

The layers have torchvision's shapes and names, so torchvision's weights load. Its block classes are
not used, because some methods remove single ReLUs and ResNet-32 has shortcuts without parameters.
"""

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from recil.models.backbone import Backbone, Features

Shortcut = Callable[[int, int], nn.Module]  # (channels in, channels out) -> halving shortcut


class Block(nn.Module):
    def __init__(self, channels_in: int, channels: int, shortcut: Shortcut) -> None:
        super().__init__()
        halves = channels != channels_in
        self.conv1 = nn.Conv2d(channels_in, channels, 3, 2 if halves else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.downsample = shortcut(channels_in, channels) if halves else nn.Identity()
        self.ends_in_relu = True

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_() if self.ends_in_relu else y


def _projection(channels_in: int, channels: int) -> nn.Module:
    conv = nn.Conv2d(channels_in, channels, 1, stride=2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels))


class _ZeroPadding(nn.Module):
    def __init__(self, channels_in: int, channels: int) -> None:
        super().__init__()
        self.added_channels = channels - channels_in

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added_channels))


class ResNet(Backbone):
    """A ResNet of basic blocks, with one stage for each entry of `widths`."""

    def __init__(
        self,
        conv1: nn.Conv2d,
        maxpool: nn.Module,
        widths: Sequence[int],
        blocks_per_stage: int,
        shortcut: Shortcut = _projection,
    ) -> None:
        super().__init__()
        self.width = widths[-1]
        self._early_stages = 0
        self.conv1 = conv1
        self.bn1 = nn.BatchNorm2d(widths[0])
        self.maxpool = maxpool
        for number, (before, width) in enumerate(zip([widths[0], *widths], widths, strict=False)):
            inputs = [before] + [width] * (blocks_per_stage - 1)
            blocks = (Block(channels_in, width, shortcut) for channels_in in inputs)
            self.add_module(f"layer{number + 1}", nn.Sequential(*blocks))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    @property
    def stages(self) -> list[nn.Sequential]:
        return [child for child in self.children() if isinstance(child, nn.Sequential)]

    @property
    def blocks(self) -> list[Block]:
        return [module for module in self.modules() if isinstance(module, Block)]

    def stem(self, images: Tensor) -> Tensor:
        return self.maxpool(self.bn1(self.conv1(images)).relu_())

    def forward(self, images: Tensor) -> Features:
        maps = []
        done = self.stages_done(images)
        x = images if done else self.stem(images)
        for stage in self.stages[done:]:
            x = stage(x)
            maps.append(x)
        return Features(F.adaptive_avg_pool2d(x, 1).flatten(1), maps)

    def split_after(self, stages: int) -> nn.Module:
        self._early_stages = stages
        stem = self.conv1, self.bn1, nn.ReLU(inplace=True), self.maxpool
        return nn.Sequential(*stem, *self.stages[:stages])

    def stages_done(self, inputs: Tensor) -> int:
        """Return how many stages `inputs` have passed: none if they are RGB images."""
        return 0 if inputs.shape[1] == self.conv1.in_channels else self._early_stages

    def drop_final_relu(self) -> None:
        # Pretrained weights were learned with this ReLU, so they keep it, as in the paper's code.
        self.blocks[-1].ends_in_relu = self.pretrained


def resnet18() -> ResNet:
    conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
    return ResNet(conv1, nn.MaxPool2d(3, 2, 1), (64, 128, 256, 512), blocks_per_stage=2)


def resnet32() -> ResNet:
    """Return ResNet-32, which is designed for 32 px images."""
    conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
    return ResNet(conv1, nn.Identity(), (16, 32, 64), blocks_per_stage=5, shortcut=_ZeroPadding)


def tiny() -> ResNet:
    """Return a ResNet for trials on a CPU, with 3 million multiply-accumulates at 32 px."""
    conv1 = nn.Conv2d(3, 16, 3, stride=2, padding=1, bias=False)
    return ResNet(conv1, nn.Identity(), (16, 32, 48, 64), blocks_per_stage=1)
