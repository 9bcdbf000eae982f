"""TSRNet."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn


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
    def __init__(self, factor: int, width: int):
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
            nearest = (torch.arange(len(clip) * self.factor, device=clip.device) + self.factor // 2) // self.factor
            rebuilt.append((clip[nearest.clamp(max=len(clip) - 1)] + added[: len(nearest)]).relu())
        return rebuilt
