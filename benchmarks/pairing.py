"""Our networks and the peer's with the same weights, and our side of inference and training."""

import functools
from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
import torch
from torch import nn

from benchmarks.peer.extractors import BasicBlock
from benchmarks.peer.running import LEARNING_RATE, WEIGHT_DECAY, Spec
from tsr_jax.data.batches import Batch, Batches
from tsr_jax.data.plan import Augmentation, BatchPlan
from tsr_jax.defaults import default_config
from tsr_jax.inference.compiled import CompiledModel
from tsr_jax.methods import Method, WeightsKey
from tsr_jax.models.base_model import Variables, base_model_shapes, init_upsampler
from tsr_jax.models.catalog import Architecture, create_base_model
from tsr_jax.models.folding import freeze
from tsr_jax.models.int8 import observe, quantize_variables
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.runtime import compute_dtype
from tsr_jax.saved.model import SavedModel, TrainedUpsampler
from tsr_jax.saved.torch_names import TSRNET_RULES, Rules, base_model_rules, from_torch
from tsr_jax.training.frozen import extracts_ahead, with_features
from tsr_jax.training.mesh import create_mesh
from tsr_jax.training.state import create_optimiser, create_state, rate_shares
from tsr_jax.training.steps import EVERY_FRAME, Objective, create_train_step
from tsr_jax.video.preprocess import Preprocessing

PAPER = Augmentation(flip=0.5, stretch=0.2, min_frames=32, max_frames=230, multiple=4)
FPS = 25
SCENE_FRAMES = 9
GUIDED = Method("guided", 8)
AGAINST_TSRNET = "`guided` at factor 8 against TSRNet at factor 3"
SMALL_RULES: Rules = [
    (f"extractor/{ours}", f"conv2d.{theirs}")
    for ours, theirs in zip(
        ("patch", "patch_bn", "conv", "conv_bn", "dense", "dense_bn"),
        ("conv1", "bn1", "conv2", "bn2", "dense", "bn3"),
        strict=True,
    )
]


def pictures(count: int, side: int, seed: int = 0) -> np.ndarray:
    """(count, side, side, 3) frames of grainy blocks on a colour, which changes every few frames as signs do."""
    rng = np.random.default_rng(seed)
    colours = rng.integers(30, 226, (count // SCENE_FRAMES + 1, 1, 1, 3)).repeat(SCENE_FRAMES, axis=0)[:count]
    blocks = (colours + rng.integers(-20, 21, (count, 8, 8, 3))).astype(np.uint8)
    grain = rng.integers(10, size=(side, side, 3), dtype=np.uint8)
    return blocks.repeat(side // 8, axis=1).repeat(side // 8, axis=2) + grain


def phoenix_lengths() -> np.ndarray:
    """5672 clip lengths with the mean (141), spread (43) and bounds of PHOENIX-2014's training split."""
    return np.random.default_rng(0).normal(141, 43, 5672).clip(16, 299).astype(int)


class Pair:
    """Dropout is off on both sides, and stage two keeps frames 0, n, 2n, ..."""

    def __init__(self, spec: Spec):
        torch.manual_seed(0)
        self.spec = spec
        self.architecture = Architecture(*spec[:3])
        self.method = Method("tsrnet", spec.factor)
        self.base, self.tsrnet = spec.create()
        self.base_model = create_base_model(
            self.architecture,
            spec.classes,
            {},
            dtype=compute_dtype("auto"),
            remat=default_config(spec.base).stage1.remat,
            frozen_stages=spec.frozen_stages,
            frozen_statistics=spec.frozen_statistics,
        )

    @torch.no_grad()
    def settle(self) -> "Pair":
        """Makes the seeded networks behave as trained ones do: the output follows the input, not the rounding."""
        modules = [*self.base.modules(), *self.tsrnet.modules()]
        for module in modules:
            module.training = True
            module.momentum = 1.0
            if isinstance(module, nn.Conv2d):
                # Weights of a few levels lose nothing in 8 bits, or in 7.
                module.weight.copy_(module.weight.sign() * module.weight.abs().mean())
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                # A random layer whose ReLU cuts half of its values magnifies noise more than signal.
                module.bias.fill_(1.0)
        for block in filter(lambda module: isinstance(module, BasicBlock), modules):
            block.bn2.weight.fill_(0.2)
            block.bn2.bias.zero_()
        # With BN's initial statistics, the outputs would hardly depend on the input.
        features = self.base.project(self.base.conv2d(torch.from_numpy(self.calibration())))
        self.base.read(self.tsrnet([features]))
        for module in [*self.base.eval().modules(), *self.tsrnet.eval().modules()]:
            module.momentum = 0.1
        return self

    def variables(self, module: torch.nn.Module) -> Variables:
        """The weights of the peer's base model or TSRNet, in our layout."""
        state = {key: value.cpu().numpy().copy() for key, value in module.state_dict().items()}
        if not hasattr(module, "conv2d"):
            like = jax.eval_shape(lambda: init_upsampler(TSRNet(1), self.base.features, jax.random.key(0)))
            return from_torch(state, like, TSRNET_RULES, "peer")
        rules = base_model_rules(self.spec.base)
        if self.spec.extractor == "small":
            rules = SMALL_RULES + rules
            state["conv2d.conv1.weight"] = np.moveaxis(state["conv2d.conv1.weight"], 1, -1).reshape(16, -1)
        return from_torch(state, base_model_shapes(self.base_model, self.spec.side), rules, "peer")

    def upsamplers(self) -> dict[WeightsKey, TrainedUpsampler]:
        return {self.method.key: TrainedUpsampler("depthwise", self.variables(self.tsrnet))}

    def guided_model(self) -> SavedModel:
        """The same base model with an untrained `guided`, whose time does not depend on its weights."""
        side = GUIDED.thumbnail_side(self.spec.side)
        weights = jax.device_get(init_upsampler(GUIDED.upsampler(), self.base.features, jax.random.key(0), side))
        return replace(self.model(), upsamplers={GUIDED.key: TrainedUpsampler("depthwise", weights)}, own=GUIDED)

    def model(self) -> SavedModel:
        glosses = tuple(map(str, range(1, self.spec.classes)))
        preprocessing = Preprocessing(self.spec.side, 32, "squash", "bilinear", FPS)
        weights = self.variables(self.base)
        return SavedModel(self.architecture, glosses, preprocessing, weights, self.upsamplers(), self.method, join=2)

    def calibration(self) -> np.ndarray:
        return pictures(200, self.spec.side, seed=1)[:: self.spec.factor]

    def compiled(self, int8: bool) -> CompiledModel:
        variables = self.variables(self.base)
        if int8:
            variables = quantize_variables(
                variables, [jax.device_get(observe(self.base_model, variables, self.calibration()))]
            )
        return CompiledModel(self.base_model, variables, self.upsamplers(), self.spec.side)

    def inference(self, int8: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        """What `Recognizer.log_probs` does, without the imports that reading files needs."""
        compiled = self.compiled(int8)
        return lambda clip: compiled.read(compiled.pick(clip, self.method), self.method).decoded

    def batches(self, stage: int, lengths: np.ndarray, batch_size: int, augmentation: Augmentation = PAPER) -> Batches:
        """Batches of the clips `pictures(length, side, clip)`, with a gloss for every 12 frames."""
        side = self.spec.side
        factor = (1, self.spec.factor)[stage - 1]
        return Batches(
            lambda clip, frames: pictures(lengths[clip.clip], side, clip.clip)[frames],
            side,
            [[1 + n % (self.spec.classes - 1) for n in range(length // 12)] for length in lengths],
            BatchPlan(
                lengths, seed=(0,), batch_size=batch_size, augmentation=augmentation, margin=0, shapes=12, factor=factor
            ),
            self.base.gradient_share if stage == 1 else 1.0,
        )


class OurTrainer:
    def __init__(self, pair: Pair, stage: int):
        variables = pair.variables((pair.base, pair.tsrnet)[stage - 1])
        shares = rate_shares(pair.base_model, variables["params"], 1.0) if stage == 1 else None
        optimiser = create_optimiser(LEARNING_RATE, WEIGHT_DECAY, (), 1.0, rate_shares=shares)
        self.state = jax.jit(lambda variables: create_state(optimiser, variables))(variables)
        self.frozen = None
        self.extract_ahead = None
        upsampler = EVERY_FRAME
        if stage == 2:
            upsampler = TSRNet(pair.spec.factor)
            self.frozen = jax.device_put(freeze(pair.base_model, pair.variables(pair.base), pair.spec.side))
            if extracts_ahead(create_mesh()):
                self.extract_ahead = functools.partial(with_features, pair.base_model, self.frozen, pair.base.features)
        distillation = 25 if pair.spec.base == "vac" else 0
        objective = Objective(pair.base_model, upsampler, distillation, per_label=pair.spec.base == "mstnet")
        self.step = create_train_step(objective, optimiser)

    def start(self, batch: Batch) -> jax.Array:
        if self.extract_ahead:
            batch = self.extract_ahead(batch)
        self.state, metrics = self.step(self.state, self.frozen, batch, 0)
        return metrics.loss

    def __call__(self, batch: Batch) -> float:
        return float(jax.block_until_ready((self.start(batch), self.state))[0])
