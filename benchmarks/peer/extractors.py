"""Frame extractors: (frames, H, W, 3) uint8 to (frames, c)."""

import copy
import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


class Extractor(nn.Module):
    layout = torch.contiguous_format

    def forward(self, frames: Tensor) -> Tensor:
        x = (frames.permute(0, 3, 1, 2) / 127.5 - 1).to(self.conv1.weight.dtype)
        return self.extract(x.contiguous(memory_format=self.layout))

    def tuned(self, fold: bool) -> "Extractor":
        """A channels-last copy; with `fold`, for inference, BN is folded into the convolutions."""
        tuned = copy.deepcopy(self)
        for module in list(tuned.eval().modules()) if fold else []:
            for (name, conv), (bn_name, bn) in itertools.pairwise(list(module.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(bn, nn.BatchNorm2d):
                    setattr(module, name, fuse_conv_bn_eval(conv, bn))
                    setattr(module, bn_name, nn.Identity())
        tuned.layout = torch.channels_last
        return tuned.to(memory_format=torch.channels_last)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


class ResNet(Extractor):
    features = 512

    def __init__(self, depths: tuple[int, ...]):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(BasicBlock(inputs, outputs), *(BasicBlock(outputs, outputs) for _ in range(depth - 1)))
            for depth, (inputs, outputs) in zip(depths, itertools.pairwise((64, 64, 128, 256, 512)), strict=True)
        )

    def extract(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3))


class Small(Extractor):
    def __init__(self, side: int, features: int):
        super().__init__()
        self.features = features
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16)
        self.conv2, self.bn2 = nn.Conv2d(16, 32, 3, 2, 1, bias=False), nn.BatchNorm2d(32)
        self.dense, self.bn3 = nn.Linear(32 * (side // 8) ** 2, features), nn.BatchNorm1d(features)

    def extract(self, x: Tensor) -> Tensor:
        x = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return self.bn3(self.dense(x.permute(0, 2, 3, 1).flatten(1))).relu_()
