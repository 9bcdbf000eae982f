"""VAC and TSRNet in PyTorch, written from the papers' description, as the peer for timings and training checks.

Modules carry the releases' names, so that `tsr_jax` can import the weights.
"""

import copy
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval, rnn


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


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(BasicBlock(inputs, outputs), BasicBlock(outputs, outputs))
            for inputs, outputs in itertools.pairwise((64, 64, 128, 256, 512))
        )
        self.layout = torch.contiguous_format

    def forward(self, frames: Tensor) -> Tensor:
        """(frames, H, W, 3) uint8 to (frames, 512)."""
        x = (frames.permute(0, 3, 1, 2) / 127.5 - 1).to(self.conv1.weight.dtype).contiguous(memory_format=self.layout)
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3))

    def tuned(self, fold: bool) -> "ResNet18":
        """A channels-last copy; with `fold`, for inference, BN is folded into the convolutions."""
        tuned = copy.deepcopy(self)
        for module in list(tuned.eval().modules()) if fold else []:
            for (name, conv), (bn_name, bn) in itertools.pairwise(list(module.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(bn, nn.BatchNorm2d):
                    setattr(module, name, fuse_conv_bn_eval(conv, bn))
                    setattr(module, bn_name, nn.Identity())
        tuned.layout = torch.channels_last
        return tuned.to(memory_format=torch.channels_last)


class VAC(nn.Module):
    def __init__(self, classes: int, width: int, dropout: float):
        super().__init__()
        self.conv2d = ResNet18()
        layers = [
            [nn.Conv1d(inputs, width, 5), nn.BatchNorm1d(width), nn.ReLU(), nn.MaxPool1d(2)] for inputs in (512, width)
        ]
        self.conv1d = nn.ModuleDict(
            {"temporal_conv": nn.Sequential(*layers[0], *layers[1]), "fc": nn.Linear(width, classes)}
        )
        self.temporal_model = nn.ModuleDict({"rnn": nn.LSTM(width, width // 2, 2, bidirectional=True, dropout=dropout)})
        self.classifier = nn.Linear(width, classes)

    def read(self, clips: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Each clip's (time, 512) features to two (steps, clips, classes) heads and their (clips,) lengths."""
        steps = torch.tensor([(len(clip) + 3) // 4 for clip in clips])
        index = torch.arange(4 * int(steps.max()) + 12) - 6
        x = torch.stack([clip[index.clamp(0, len(clip) - 1)] for clip in clips])
        convolved = self.conv1d.temporal_conv(x.transpose(1, 2)).permute(2, 0, 1)
        recurrent, _ = self.temporal_model.rnn(rnn.pack_padded_sequence(convolved, steps, enforce_sorted=False))
        return self.classifier(rnn.pad_packed_sequence(recurrent)[0]), self.conv1d.fc(convolved), steps

    def loss(self, clips: Sequence[Tensor], labels: Sequence[Sequence[int]]) -> Tensor:
        first, second, steps = self.read(clips)
        targets, counts = torch.tensor([label for clip in labels for label in clip]), torch.tensor([*map(len, labels)])
        ctc = sum(
            functional.ctc_loss(head.log_softmax(-1), targets, steps, counts, reduction="none").mean()
            for head in (first, second)
        )
        real = torch.arange(len(first))[:, None] < steps
        teacher, student = ((head[real][:, 1:] / 8).log_softmax(-1) for head in (first.detach(), second))
        return ctc + 25 * 64 * functional.kl_div(student, teacher, reduction="batchmean", log_target=True)


class Unit(nn.Module):
    """Convolution, BN and ReLU: a depthwise residual block if the width stays the same."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.residual = inputs == outputs
        self.conv1D = nn.Conv1d(inputs, outputs, 3, padding=1, groups=inputs if self.residual else 1)
        self.batchNorm1d = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.batchNorm1d(self.conv1D(x))
        return (x + y if self.residual else y).relu()


class TSRNet(nn.Module):
    def __init__(self, factor: int, width: int = 512):
        super().__init__()
        self.factor = factor
        blocks = [
            Unit(width, 2 * width),
            *(Unit(2 * width, 2 * width) for _ in range(7)),
            nn.ConvTranspose1d(2 * width, 4 * width, 5, factor, 2, factor - 1),
            *(Unit(4 * width, 4 * width) for _ in range(4)),
        ]
        named = [(f"temporalUpSampleBlock{number}", block) for number, block in enumerate(blocks, start=1)]
        named[9:9] = [("batchNorm1d0", nn.BatchNorm1d(4 * width)), ("relu", nn.ReLU())]
        named += [("conv1D", nn.Conv1d(4 * width, width, 3, padding=1)), ("batchNorm1d1", nn.BatchNorm1d(width))]
        self.temporalUpSample = nn.Sequential()
        for name, module in named:
            self.temporalUpSample.add_module(name, module)

    def forward(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Each clip's (kept, c) features to (kept * factor, c)."""
        detail = self.temporalUpSample(rnn.pad_sequence(list(clips), batch_first=True).transpose(1, 2)).transpose(1, 2)
        rebuilt = []
        for clip, added in zip(clips, detail, strict=True):
            nearest = (torch.arange(len(clip) * self.factor) + self.factor // 2) // self.factor
            rebuilt.append((clip[nearest.clamp(max=len(clip) - 1)] + added[: len(nearest)]).relu())
        return rebuilt
