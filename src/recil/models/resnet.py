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
    """A basic residual block. If it changes the number of channels, it halves the map's sides."""

    def __init__(self, channels_in: int, channels: int, shortcut: Shortcut) -> None:
        super().__init__()
        halves = channels != channels_in
        stride = 2 if halves else 1
        self.conv1 = nn.Conv2d(channels_in, channels, 3, stride=stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.downsample = shortcut(channels_in, channels) if halves else nn.Identity()
        self.ends_in_relu = True

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y))
        y += self.downsample(x)
        return y.relu_() if self.ends_in_relu else y


def _projection_shortcut(channels_in: int, channels: int) -> nn.Module:
    conv = nn.Conv2d(channels_in, channels, 1, stride=2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels))


class _ZeroPaddingShortcut(nn.Module):
    def __init__(self, channels_in: int, channels: int) -> None:
        super().__init__()
        self.added_channels = channels - channels_in

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added_channels))


class ResNet(Backbone):
    """A ResNet of basic blocks: the backbones `resnet18`, `resnet32` and `tiny`.

    Args:
        conv1: The first convolution, which gives `widths[0]` channels.
        maxpool: The pooling layer that follows it, or `nn.Identity()`.
        widths: The number of channels in each stage. The last is the backbone's `width`.
        blocks_per_stage: The number of residual blocks in each stage.
        shortcut: Builds the shortcut of a block that halves the map, from its numbers of input and
            output channels. By default it is a strided 1 × 1 convolution.
    """

    def __init__(
        self,
        conv1: nn.Conv2d,
        maxpool: nn.Module,
        widths: Sequence[int],
        blocks_per_stage: int,
        shortcut: Shortcut = _projection_shortcut,
    ) -> None:
        super().__init__()
        self.width = widths[-1]
        self._early_stages = 0
        self.conv1 = conv1
        self.bn1 = nn.BatchNorm2d(widths[0])
        self.maxpool = maxpool

        channels_in = widths[0]
        for number, channels in enumerate(widths, start=1):
            stage = nn.Sequential()
            for _ in range(blocks_per_stage):
                stage.append(Block(channels_in, channels, shortcut))
                channels_in = channels
            self.add_module(f"layer{number}", stage)

        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    @property
    def stages(self) -> list[nn.Sequential]:
        """The stages, in order. Each gives one feature map."""
        return [child for child in self.children() if isinstance(child, nn.Sequential)]

    @property
    def blocks(self) -> list[Block]:
        """The residual blocks of all stages, in order."""
        return [module for module in self.modules() if isinstance(module, Block)]

    def stem(self, images: Tensor) -> Tensor:
        """Return the input of the first stage."""
        return self.maxpool(self.bn1(self.conv1(images)).relu_())

    def forward(self, images: Tensor) -> Features:
        stages_done = self.stages_done(images)
        x = images if stages_done else self.stem(images)
        maps = []
        for stage in self.stages[stages_done:]:
            x = stage(x)
            maps.append(x)
        return Features(F.adaptive_avg_pool2d(x, 1).flatten(1), maps)

    def split_after(self, stages: int) -> nn.Module:
        self._early_stages = stages
        stem = [self.conv1, self.bn1, nn.ReLU(inplace=True), self.maxpool]
        return nn.Sequential(*stem, *self.stages[:stages])

    def pop_stage(self) -> nn.Sequential:
        """Remove the last stage, and return it. `width` stays that of its output."""
        last = self.stages[-1]
        delattr(self, f"layer{len(self.stages)}")
        return last

    def stages_done(self, inputs: Tensor) -> int:
        """Return how many stages `inputs` have passed: none if they are RGB images."""
        return 0 if inputs.shape[1] == self.conv1.in_channels else self._early_stages

    def drop_final_relu(self) -> None:
        # Pretrained weights were learned with this ReLU, so they keep it, as in the paper's code.
        self.blocks[-1].ends_in_relu = self.pretrained


def resnet18() -> ResNet:
    """Return ResNet-18, which is designed for 224 px images."""
    conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
    maxpool = nn.MaxPool2d(3, stride=2, padding=1)
    return ResNet(conv1, maxpool, (64, 128, 256, 512), blocks_per_stage=2)


def resnet32() -> ResNet:
    """Return ResNet-32, which is designed for 32 px images."""
    conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
    widths = (16, 32, 64)
    return ResNet(conv1, nn.Identity(), widths, blocks_per_stage=5, shortcut=_ZeroPaddingShortcut)


def tiny() -> ResNet:
    """Return a ResNet for trials on a CPU, with 3 million multiply-accumulates at 32 px."""
    conv1 = nn.Conv2d(3, 16, 3, stride=2, padding=1, bias=False)
    return ResNet(conv1, nn.Identity(), (16, 32, 48, 64), blocks_per_stage=1)
