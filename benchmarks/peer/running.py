"""The peer's inference and training step, plain or tuned."""

import copy
import tempfile
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from benchmarks.peer.bases import VAC, Labels, Light, MSTNet
from benchmarks.peer.extractors import DEPTHS, MAX_POOLED, Extractor, ResNet, Small
from benchmarks.peer.tsrnet import TSRNet

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_CPU = DEVICE == "cpu"
# Adam turns rounding errors into whole steps. At the paper's rate, ten times this, PyTorch in float32 drifts 0.2%
# from PyTorch in float64 within five steps.
LEARNING_RATE = 1e-5
WEIGHT_DECAY = 1e-4
Extract = Callable[[Tensor], Tensor]


class Spec(NamedTuple):
    base: str
    extractor: str
    width: int
    classes: int
    side: int
    factor: int = 3
    frozen_stages: int = 0
    frozen_statistics: bool = False

    def create(self) -> tuple[VAC | MSTNet, TSRNet]:
        cnn = (
            ResNet(DEPTHS[self.extractor], self.frozen_stages, self.frozen_statistics, self.extractor in MAX_POOLED)
            if self.extractor in DEPTHS
            else Small(self.side, self.width)
        )
        base = {"vac": VAC, "mstnet": MSTNet, "light": Light}[self.base](cnn, self.classes, self.width)
        return base, TSRNet(self.factor, base.features)


class Tuning(NamedTuple):
    """Beyond channels-last, folded BN, packed frames and fused Adam, which every tuned peer has."""

    bfloat16: bool = False
    compiled: bool = False
    chunk: int = 0  # frames at a time through a frozen extractor; 0 for all


def frozen(extractor: Extractor, tuning: Tuning) -> Extract:
    run = extractor.tuned(fold=True).to(DEVICE, torch.bfloat16 if tuning.bfloat16 else torch.float32)
    run.requires_grad_(False)
    if tuning.compiled:
        run = torch.compile(run, options={"freezing": True})
    return torch.no_grad()(lambda frames: torch.cat([*map(run, frames.split(tuning.chunk or len(frames)))]).float())


def onnx_model(extractor: Extractor, calibration: np.ndarray, int8: bool, reduce_range: bool) -> bytes:
    """The extractor for frames like those of `calibration`, in float32 or statically quantized."""
    from onnxruntime import quantization

    sample = torch.from_numpy(calibration[:4])
    axes = {"input_names": ["frames"], "dynamic_axes": {"frames": [0]}}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        file = Path(folder, "extractor.onnx")
        torch.onnx.export(copy.deepcopy(extractor).eval(), (sample,), file, dynamo=False, **axes)
        if int8:
            batches = iter([{"frames": calibration}])
            reader = SimpleNamespace(get_next=lambda: next(batches, None))
            options = {"per_channel": True, "reduce_range": reduce_range}
            quantization.quantize_static(file, file, reader, activation_type=quantization.QuantType.QUInt8, **options)
        return file.read_bytes()


def onnx_runtime(model: bytes, streams: int) -> Extract:
    """Runs `streams` chunks at once, which share the cores."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads() // streams
    # Spinning threads would slow whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options)
    pool = ThreadPoolExecutor(streams)

    def run(chunk: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"frames": chunk.contiguous().numpy()})[0])

    return lambda frames: torch.cat(list(pool.map(run, frames.split(max(4 // streams, 1)))))


@torch.inference_mode()
def log_probs(base: VAC | MSTNet, tsrnet: TSRNet, extract: Extract, kept: np.ndarray, bfloat16: bool) -> np.ndarray:
    """Head 1 from a clip's (kept, H, W, 3) frames."""
    features = extract(torch.from_numpy(kept).to(DEVICE))
    with torch.autocast(DEVICE, torch.bfloat16, enabled=bfloat16):
        logits, _ = base.read(tsrnet([base.project(features)]))[0]
    return logits[:, 0].float().log_softmax(-1).cpu().numpy()


class Trainer:
    """Plain, it pads clips to one length, and extracts every frame in stage two, as the authors do."""

    def __init__(self, base: VAC | MSTNet, tsrnet: TSRNet, stage: int, tuning: Tuning | None = None):
        self.stage = stage
        self.tuning = tuning
        self.base = copy.deepcopy(base).to(DEVICE).train(stage == 1)
        self.tsrnet = copy.deepcopy(tsrnet).to(DEVICE)
        self.extract: Extract = self.base.conv2d
        if tuning and stage == 2:
            self.extract = frozen(base.conv2d, tuning)
        elif tuning:
            self.base.conv2d = self.base.conv2d.tuned(fold=False)
            self.extract = torch.compile(self.base.conv2d) if tuning.compiled else self.base.conv2d
        self.base.requires_grad_(stage == 1)
        for module in self.base.modules():
            if isinstance(module, nn.LSTM):
                # cuDNN has no backward pass in eval mode. Without dropout, the two modes compute the same.
                module.train()
        self.trained: nn.Module = (self.base, self.tsrnet.train())[stage - 1]
        parameters = self.trained.parameters()
        self.optimiser = torch.optim.Adam(parameters, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=bool(tuning))

    def collate(self, clips: Sequence[np.ndarray]) -> tuple[Tensor, list[slice]]:
        """What a loader would give: flat frames on the device, and where each clip's kept ones are."""
        step = self.tsrnet.factor if self.stage == 2 else 1
        if self.tuning:
            frames = torch.from_numpy(np.concatenate([clip[::step] for clip in clips]))
            stops = np.cumsum([0, *(len(clip[::step]) for clip in clips)]).tolist()
            return frames.to(DEVICE), [*map(slice, stops, stops[1:])]
        padded = rnn.pad_sequence([torch.from_numpy(clip) for clip in clips], batch_first=True)
        starts = range(0, padded.shape[0] * padded.shape[1], padded.shape[1])
        places = [slice(at, at + len(clip), step) for at, clip in zip(starts, clips, strict=True)]
        return padded.flatten(0, 1).to(DEVICE), places

    def __call__(self, frames: Tensor, places: list[slice], labels: Labels) -> float:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bool(self.tuning and self.tuning.bfloat16)):
            features = self.base.project(self._features(frames))
            clips = [features[place] for place in places]
            heads = self.base.read(clips if self.stage == 1 else self.tsrnet(clips))
        loss = self.base.loss(heads, labels)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item()

    def _features(self, frames: Tensor) -> Tensor:
        if self.stage == 2 or self.base.gradient_share == 1:
            return self.extract(frames)
        order = torch.randperm(len(frames), device=DEVICE)
        passing, others = frames[order].chunk(2)
        first = self.extract(passing)
        with torch.no_grad():
            second = self.extract(others)
        return torch.cat([first, second])[order.argsort()]
