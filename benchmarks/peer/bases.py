"""VAC, `light` and MSTNet. `read` takes each clip's (time, c) features, and gives each head's logits and lengths."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from benchmarks.peer.extractors import Extractor

Heads = list[tuple[Tensor, Tensor]]  # (steps, clips, classes) and (clips,)
Labels = Sequence[Sequence[int]]


def ctc(heads: Heads, labels: Labels, reduction: str) -> Tensor:
    targets = torch.tensor([label for clip in labels for label in clip], device=heads[0][0].device)
    counts = torch.tensor([*map(len, labels)])
    return sum(
        functional.ctc_loss(widened(logits).log_softmax(-1), targets, steps, counts, reduction=reduction).mean()
        for logits, steps in heads
    )


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


class VAC(nn.Module):
    gradient_share = 1.0

    def __init__(self, extractor: Extractor, classes: int, width: int):
        super().__init__()
        self.conv2d = extractor
        self.features = extractor.features
        layers = [
            [nn.Conv1d(inputs, width, 5), nn.BatchNorm1d(width), nn.ReLU(), nn.MaxPool1d(2)]
            for inputs in (self.features, width)
        ]
        self.conv1d = nn.ModuleDict(
            {"temporal_conv": nn.Sequential(*layers[0], *layers[1]), "fc": nn.Linear(width, classes)}
        )
        self.temporal_model = nn.ModuleDict({"rnn": nn.LSTM(width, width // 2, 2, bidirectional=True)})
        self.classifier = nn.Linear(width, classes)

    def project(self, features: Tensor) -> Tensor:
        return features

    def read(self, clips: Sequence[Tensor]) -> Heads:
        steps = torch.tensor([(len(clip) + 3) // 4 for clip in clips])
        index = torch.arange(4 * int(steps.max()) + 12, device=clips[0].device) - 6
        x = torch.stack([clip[index.clamp(0, len(clip) - 1)] for clip in clips])
        convolved = self.conv1d.temporal_conv(x.transpose(1, 2)).permute(2, 0, 1)
        return [(self.classifier(self.recur(convolved, steps)), steps), (self.conv1d.fc(convolved), steps)]

    def recur(self, convolved: Tensor, steps: Tensor) -> Tensor:
        if len(steps) == 1:
            return self.temporal_model.rnn(convolved)[0]
        packed, _ = self.temporal_model.rnn(rnn.pack_padded_sequence(convolved, steps, enforce_sorted=False))
        return rnn.pad_packed_sequence(packed)[0]

    def loss(self, heads: Heads, labels: Labels) -> Tensor:
        (first, steps), (second, _) = heads
        real = torch.arange(len(first))[:, None] < steps
        teacher, student = ((widened(head[real][:, 1:]) / 8).log_softmax(-1) for head in (first.detach(), second))
        divergence = functional.kl_div(student, teacher, reduction="batchmean", log_target=True)
        return ctc(heads, labels, "none") + 25 * 64 * divergence


class Light(VAC):
    def __init__(self, extractor: Extractor, classes: int, width: int):
        super().__init__(extractor, classes, width)
        layers = self.conv1d.temporal_conv
        for convolution in (layers[0], layers[4]):
            convolution.padding = (2,)
        layers[7] = nn.Identity()

    def read(self, clips: Sequence[Tensor]) -> Heads:
        steps = torch.tensor([len(clip) // 2 for clip in clips])
        convolved = self.conv1d.temporal_conv(rnn.pad_sequence(list(clips), batch_first=True).mT).permute(2, 0, 1)
        return [(self.classifier(self.recur(convolved, steps) + convolved), steps), (self.conv1d.fc(convolved), steps)]

    def loss(self, heads: Heads, labels: Labels) -> Tensor:
        return ctc(heads, labels, "none")


class Attention(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.q_linear, self.k_linear, self.v_linear, self.fc = (nn.Linear(width, width) for _ in range(4))
        self.rpe_w = nn.Embedding(17, width // 4)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            layer(x).unflatten(-1, (8, -1)).transpose(1, 2) for layer in (self.q_linear, self.k_linear, self.v_linear)
        )
        steps = torch.arange(x.shape[1], device=x.device)
        rows = ((steps[:, None] - steps).clamp(-8, 8) + 8).expand(len(x), 8, -1, -1)
        key_table, value_table = self.rpe_w.weight.chunk(2, dim=-1)
        query = query * query.shape[-1] ** -0.5
        weights = (query @ key.mT + (query @ key_table.T).gather(-1, rows)).softmax(-1)
        by_row = weights.new_zeros(*weights.shape[:3], 17).scatter_add(-1, rows, weights)
        return self.fc((weights @ value + by_row @ value_table).transpose(1, 2).flatten(2))


def _normed(width: int, model: nn.Module) -> nn.ModuleList:
    return nn.ModuleList([nn.ModuleDict({"norm": nn.LayerNorm(width), "model": model})])


class TransformerLayer(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.attn = _normed(width, nn.ModuleDict({"model": Attention(width)}))
        self.ffn = _normed(width, nn.ModuleDict({"w1": nn.Linear(width, 4 * width), "w2": nn.Linear(4 * width, width)}))

    def forward(self, x: Tensor) -> Tensor:
        (attend,) = self.attn
        (feed,) = self.ffn
        x = x + attend.model.model(attend.norm(x))
        return x + feed.model.w2(feed.model.w1(feed.norm(x)).relu())


class MSTNet(nn.Module):
    gradient_share = 0.5

    def __init__(self, extractor: Extractor, classes: int, width: int):
        super().__init__()
        self.conv2d = extractor
        self.features = width
        for n, inputs in ((1, extractor.features), (2, width)):
            self.add_module(f"linear{n}", nn.Linear(inputs, width))
            self.add_module(f"batchNorm1d{n}", nn.BatchNorm1d(width))
            self.add_module(f"conv2D{n}", nn.Conv2d(width, width, (4, 2), (1, 2)))
            self.add_module(f"batchNorm2d{n}", nn.BatchNorm2d(width))
            for scale in (1, 2, 3, 4):
                self.add_module(f"conv1D{n}_{scale}", nn.Conv1d(width, width, 2 * scale + 1, padding=scale))
                self.add_module(f"batchNorm1d{n}_{scale}", nn.BatchNorm1d(width))
        layers = nn.Sequential(TransformerLayer(width), TransformerLayer(width))
        self.temporal_model = nn.ModuleDict({"layers": layers, "norm": nn.LayerNorm(width)})
        self.classifier1, self.classifier2, self.classifier3, self.classifier4 = (
            nn.Linear(width, classes) for _ in range(4)
        )

    def _unit(self, layer: str, norm: str, x: Tensor) -> Tensor:
        return getattr(self, norm)(getattr(self, layer)(x)).relu()

    def project(self, features: Tensor) -> Tensor:
        return self._unit("linear2", "batchNorm1d2", self._unit("linear1", "batchNorm1d1", features))

    def read(self, clips: Sequence[Tensor]) -> Heads:
        lengths = torch.tensor([*map(len, clips)])
        levels = [rnn.pad_sequence(list(clips), batch_first=True).mT]
        for n in (1, 2):
            scales = [self._unit(f"conv1D{n}_{k}", f"batchNorm1d{n}_{k}", levels[0]) for k in (1, 2, 3, 4)]
            levels.insert(0, self._unit(f"conv2D{n}", f"batchNorm2d{n}", torch.stack(scales, dim=2))[:, :, 0])
        inputs = [self.temporal_model.norm(self.temporal_model.layers(levels[0].mT)), *(level.mT for level in levels)]
        return [
            (getattr(self, f"classifier{n}")(x).transpose(0, 1), lengths // stride)
            for n, (x, stride) in enumerate(zip(inputs, (4, 4, 2, 1), strict=True), start=1)
        ]

    def loss(self, heads: Heads, labels: Labels) -> Tensor:
        return ctc(heads, labels, "mean")
