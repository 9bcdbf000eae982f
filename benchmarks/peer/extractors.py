"""Frame extractors: (frames, H, W, 3) uint8 to (frames, c)."""

import copy
import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3), "resnet18_cut": (2, 2, 2)}
MAX_POOLED = {"resnet18_cut"}


class Extractor(nn.Module):
    layout = torch.contiguous_format

    def forward(self, frames: Tensor) -> Tensor:
        x = (frames.permute(0, 3, 1, 2) / 127.5 - 1).to(self.conv1.weight.dtype)
        return self.extract(x.contiguous(memory_format=self.layout))

    def tuned(self, fold: bool) -> "Extractor":
        """A channels-last copy. BN is folded into the convolutions where it is frozen, and with `fold` everywhere."""
        tuned = copy.deepcopy(self)
        for module in list((tuned.eval() if fold else tuned).modules()):
            for (name, conv), (bn_name, bn) in itertools.pairwise(list(module.named_children())):
                is_pair = isinstance(conv, nn.Conv2d) and isinstance(bn, nn.BatchNorm2d)
                if is_pair and (fold or not conv.weight.requires_grad):
                    setattr(module, name, fuse_conv_bn_eval(conv.eval(), bn))
                    setattr(module, bn_name, nn.Identity())
        tuned.layout = torch.channels_last
        return tuned.to(memory_format=torch.channels_last)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


class ResNet(Extractor):
    def __init__(
        self, depths: tuple[int, ...], frozen_stages: int = 0, frozen_statistics: bool = False, max_pooled: bool = False
    ):
        super().__init__()
        self.frozen_stages = frozen_stages
        self.frozen_statistics = frozen_statistics
        self.max_pooled = max_pooled
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.stages = []
        self.features = 64
        for stage, depth in enumerate(depths):
            outputs = 64 * 2**stage
            blocks = [BasicBlock(self.features, outputs), *(BasicBlock(outputs, outputs) for _ in range(depth - 1))]
            self.stages.append(f"layer{stage + 1}")
            self.add_module(self.stages[-1], nn.Sequential(*blocks))
            self.features = outputs
        for part in self._frozen_parts():
            part.requires_grad_(False)

    def _frozen_parts(self) -> list[nn.Module]:
        names = ["conv1", "bn1", *self.stages[: self.frozen_stages]] if self.frozen_stages else []
        return [getattr(self, name) for name in names]

    def train(self, mode: bool = True) -> "ResNet":
        super().train(mode and not self.frozen_statistics)
        for part in self._frozen_parts():
            part.eval()
        return self

    def extract(self, x: Tensor) -> Tensor:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.frozen_stages):
            x = functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
            for name in self.stages[: self.frozen_stages]:
                x = getattr(self, name)(x)
        for name in self.stages[self.frozen_stages :]:
            x = getattr(self, name)(x)
        return x.amax((2, 3)) if self.max_pooled else x.mean((2, 3))


class Small(Extractor):
    def __init__(self, side: int, features: int):
        super().__init__()
        self.features = features
        self.conv1 = nn.Conv2d(3, 16, 4, 4)
        self.bn1 = nn.BatchNorm2d(16)
        self.conv2 = nn.Conv2d(16, 32, 3, 2, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(32)
        self.dense = nn.Linear(32 * (side // 8) ** 2, features)
        self.bn3 = nn.BatchNorm1d(features)

    def extract(self, x: Tensor) -> Tensor:
        x = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return self.bn3(self.dense(x.permute(0, 2, 3, 1).flatten(1))).relu_()
