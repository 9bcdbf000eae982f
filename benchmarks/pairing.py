"""Our VAC and the PyTorch peer with the same weights, and one training step of each."""

import copy
from collections.abc import Callable, Sequence

import jax
import numpy as np
import torch

from benchmarks import peer
from tsr_jax.data.batches import Batch, pad_rows
from tsr_jax.inference.torch_names import TSRNET_RULES, Rules, backbone_rules, from_torch
from tsr_jax.models.backbone import Pack, Variables, backbone_shapes, init_upsampler
from tsr_jax.models.catalog import Architecture, create_backbone
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.training.state import create_optimiser, create_state
from tsr_jax.training.steps import Objective, create_train_step

# Adam turns rounding errors into whole steps. At the paper's rate, ten times this, PyTorch in float32 drifts 0.2%
# from PyTorch in float64 within five steps.
LEARNING_RATE, WEIGHT_DECAY = 1e-5, 1e-4
Step = Callable[[Sequence[np.ndarray], Sequence[Sequence[int]]], float]  # clips and labels to the loss


def _convert(module: torch.nn.Module, like: Variables, rules: Rules) -> Variables:
    return from_torch(
        {key: value.cpu().numpy().copy() for key, value in module.state_dict().items()}, like, rules, "peer"
    )


class Pair:
    """Dropout is off on both sides, and stage two keeps frames 0, n, 2n, ..., so that nothing is random."""

    def __init__(self, classes: int, width: int, factor: int):
        torch.manual_seed(0)
        self.factor, self.architecture = factor, Architecture("vac", "resnet18", width)
        self.vac, self.tsrnet = peer.VAC(classes, width, dropout=0), peer.TSRNet(factor)
        self.backbone = create_backbone(self.architecture, classes, {})

    def variables(self, module: torch.nn.Module) -> Variables:
        """The weights of the peer's VAC or TSRNet, in our layout."""
        if isinstance(module, peer.VAC):
            return _convert(module, backbone_shapes(self.backbone, 32), backbone_rules("vac"))
        like = jax.eval_shape(lambda: init_upsampler(TSRNet(self.factor), 512, jax.random.key(0)))
        return _convert(module, like, TSRNET_RULES)


class OurTrainer:
    def __init__(self, pair: Pair, stage: int, filler: float = 0.0):
        """`filler` is the share of filler frames added to each batch, as a bucket would."""
        self.factor, self.filler = (1, pair.factor)[stage - 1], filler
        variables = pair.variables((pair.vac, pair.tsrnet)[stage - 1])
        optimiser = create_optimiser(LEARNING_RATE, WEIGHT_DECAY, (), 1.0)
        self.state = jax.device_put(create_state(optimiser, variables))
        self.frozen = jax.device_put(pair.variables(pair.vac)) if stage == 2 else None
        objective = Objective(pair.backbone, TSRNet(self.factor) if stage == 2 else None, distillation=25)
        self._step = create_train_step(objective, optimiser)

    def __call__(self, clips: Sequence[np.ndarray], labels: Sequence[Sequence[int]]) -> float:
        kept = [clip[:: self.factor] for clip in clips]
        counts = [len(frames) for frames in kept]
        total, longest = (round(size * (1 + self.filler)) for size in (sum(counts), max(counts)))
        frames = np.concatenate([*kept, np.zeros((total - sum(counts), *kept[0].shape[1:]), np.uint8)])
        slots, lengths = pad_rows(np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1]), longest)
        positions, _ = pad_rows([np.arange(count) * self.factor for count in counts], longest)
        packs = (Pack(frames, np.arange(total) < sum(counts)),)
        batch = Batch(packs, slots, positions, lengths, *pad_rows(labels, max(map(len, labels))))
        self.state, metrics = self._step(self.state, self.frozen, batch, jax.random.key(0))
        return float(jax.block_until_ready((self.state, metrics))[1].loss)


class PeerTrainer:
    def __init__(self, pair: Pair, stage: int, tuned: bool = False):
        """Plain, stage two extracts every frame, as its authors do. Tuned, it samples first, with BN folded."""
        self.stage, self.tuned = stage, tuned
        self.vac, self.tsrnet = copy.deepcopy(pair.vac).train(stage == 1), copy.deepcopy(pair.tsrnet).train()
        if tuned:
            self.vac.conv2d = self.vac.conv2d.tuned(fold=stage == 2)
        self.vac.requires_grad_(stage == 1)
        self.trained = (self.vac, self.tsrnet)[stage - 1]
        self.optimiser = torch.optim.Adam(
            self.trained.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=tuned
        )

    def __call__(self, clips: Sequence[np.ndarray], labels: Sequence[Sequence[int]]) -> float:
        if self.stage == 1:
            features = list(self.vac.conv2d(torch.from_numpy(np.concatenate(clips))).split([*map(len, clips)]))
        else:
            features = self.tsrnet([extract_kept(self.vac, clip, self.tsrnet.factor, self.tuned) for clip in clips])
        loss = self.vac.loss(features, labels)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.item()


def extract_kept(vac: peer.VAC, clip: np.ndarray, factor: int, tuned: bool) -> torch.Tensor:
    """The (kept, 512) features of a (time, H, W, 3) clip. Tuned, it runs in chunks that fit the CPU's cache."""
    frames = torch.from_numpy(clip)
    return torch.cat([*map(vac.conv2d, frames[::factor].split(4))]) if tuned else vac.conv2d(frames)[::factor]
