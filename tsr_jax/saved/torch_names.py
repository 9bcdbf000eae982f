"""Filling our variables from a PyTorch state dict."""

import re
from collections.abc import Callable, Mapping

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from tsr_jax.errors import InputError, name_some
from tsr_jax.models.base_model import Variables

# Each rule turns the path of one of our modules into the name of PyTorch's. The first that matches is used.
Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]


def resnet_rules(ours: str, theirs: str) -> Rules:
    return [
        (rf"{ours}layer(\d)_(\d)/shortcut_conv", rf"{theirs}layer\1.\2.downsample.0"),
        (rf"{ours}layer(\d)_(\d)/shortcut_bn", rf"{theirs}layer\1.\2.downsample.1"),
        (rf"{ours}layer(\d)_(\d)/(\w+)", rf"{theirs}layer\1.\2.\3"),
        (rf"{ours}(conv1|bn1)", rf"{theirs}\1"),
    ]


def base_model_rules(base: str) -> Rules:
    layer = r"temporal/layer(\d)/"
    theirs = r"temporal_model.layers.\1."
    mstnet: Rules = [
        (r"projection/dense(\d)", r"linear\1"),
        (r"projection/bn(\d)", r"batchNorm1d\1"),
        (r"temporal/block(\d)/conv(\d)", r"conv1D\1_\2"),
        (r"temporal/block(\d)/bn(\d)", r"batchNorm1d\1_\2"),
        (r"temporal/block(\d)/fuse", r"conv2D\1"),
        (r"temporal/block(\d)/fuse_bn", r"batchNorm2d\1"),
        (layer + "attention_norm", theirs + "attn.0.norm"),
        (layer + "attention/(q|k|v)\\w+", theirs + r"attn.0.model.model.\2_linear"),
        (layer + "attention/out", theirs + "attn.0.model.model.fc"),
        (layer + "attention", theirs + "attn.0.model.model.rpe_w"),
        (layer + "feed_norm", theirs + "ffn.0.norm"),
        (layer + "expand", theirs + "ffn.0.model.w1"),
        (layer + "contract", theirs + "ffn.0.model.w2"),
        (r"temporal/norm", "temporal_model.norm"),
        (r"temporal/head(\d)", r"classifier\1"),
    ]
    recurrent: Rules = [
        (r"temporal/conv(\d)", lambda match: f"conv1d.temporal_conv.{4 * int(match[1]) - 4}"),
        (r"temporal/bn(\d)", lambda match: f"conv1d.temporal_conv.{4 * int(match[1]) - 3}"),
        (r"temporal/lstm/\w+", "temporal_model.rnn"),
        (r"temporal(/head1)?", "classifier"),
        (r"temporal/head2", "classifier1" if base == "vac_zhu" else "conv1d.fc"),
    ]
    return resnet_rules("extractor/", "conv2d.") + (mstnet if base.startswith("mstnet") else recurrent)


_BLOCK = "temporalUpSample.temporalUpSampleBlock"
_PART = {"conv": "conv1D", "bn": "batchNorm1d"}
TSRNET_RULES: Rules = [
    ("widen", f"{_BLOCK}1.conv1D"),
    ("widen_bn", f"{_BLOCK}1.batchNorm1d"),
    (r"sparse(\d)/(\w+)", lambda match: f"{_BLOCK}{int(match[1]) + 2}.{_PART[match[2]]}"),
    ("spread", f"{_BLOCK}9"),
    ("spread_bn", "temporalUpSample.batchNorm1d0"),
    (r"dense(\d)/(\w+)", lambda match: f"{_BLOCK}{int(match[1]) + 10}.{_PART[match[2]]}"),
    ("narrow", "temporalUpSample.conv1D"),
    ("narrow_bn", "temporalUpSample.batchNorm1d1"),
]
_LEAVES = {"mean": "running_mean", "var": "running_var", "bias": "bias"}


def _torch_key(module: str, leaf: str, rules: Rules) -> str:
    name = next(re.sub(f"^{pattern}$", to, module) for pattern, to in rules if re.fullmatch(pattern, module))
    if "/lstm/" in module:
        return f"{name}.{leaf}_{module.rpartition('/')[2]}"
    return f"{name}.{_LEAVES.get(leaf, 'weight')}"


def _our_layout(module: str, leaf: str, value: np.ndarray) -> np.ndarray:
    if value.ndim <= 1 or leaf in ("positions", "shared_head"):
        return value
    if module == "spread":  # (in, out, taps) to (in, taps * out)
        return value.swapaxes(1, -1).reshape(len(value), -1)
    if module.endswith("fuse"):  # (out, in, scales, 2) to (2 * scales * in, out)
        return value.T.reshape(-1, len(value))
    return np.moveaxis(value, (0, 1), (-1, -2))


def from_torch(state: Mapping[str, np.ndarray], like: Variables, rules: Rules, file: object) -> Variables:
    """Variables shaped as `like`. Every key of `state` but `num_batches_tracked` must be used."""
    unused = {key for key in state if not key.endswith("num_batches_tracked")}
    filled = {}
    missing = []
    misshapen = []
    for path, target in flatten_dict(like).items():
        module = "/".join(path[1:-1])
        leaf = path[-1]
        key = _torch_key(module, leaf, rules)
        unused.discard(key)
        if key not in state:
            missing.append(key)
            continue
        value = _our_layout(module, leaf, state[key])
        if value.shape == target.shape:
            filled[path] = np.ascontiguousarray(value, np.float32)
        else:
            misshapen.append(f"{key} {state[key].shape}")
    problems = {"keys that we cannot use": sorted(unused), "keys missing": missing, "keys of another shape": misshapen}
    lines = [f"  {kind}: {name_some(keys, 20)}" for kind, keys in problems.items() if keys]
    if lines:
        raise InputError("\n".join([f"{file}: does not fit the network:", *lines]))
    return unflatten_dict(filled)
