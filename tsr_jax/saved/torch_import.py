"""The TSRNet authors' and the VAC release's checkpoints as model folders."""

import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tsr_jax.corpora.clips import Corpus
from tsr_jax.corpora.manifest import is_table
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.corpora.readers import READERS, is_corpus, read_corpus
from tsr_jax.corpora.releases.layout import NoRelease
from tsr_jax.defaults import paper_config
from tsr_jax.errors import InputError, name_some, raise_faults
from tsr_jax.files import read_text
from tsr_jax.methods import DENSE, PAPERS_METHOD, Method
from tsr_jax.models.base_model import base_model_shapes, feature_width, init_upsampler
from tsr_jax.models.catalog import Architecture, create_base_model
from tsr_jax.saved.model import SavedModel, TrainedUpsampler
from tsr_jax.saved.tensors import read_safetensors
from tsr_jax.saved.torch_names import TSRNET_RULES, base_model_rules, from_torch
from tsr_jax.video.preprocess import Preprocessing

State = dict[str, np.ndarray]
SUPPORTED = "MSTNet, VAC, SMKD and CNN+BiLSTM on a plain ResNet-18 or -34"
_PLAIN_RESNET = re.compile(r"conv2d\.(conv1|bn1|fc|layer\d\.\d\.(conv[12]|bn[12]|downsample\.[01]))\.\w+")


def import_model(
    checkpoint: Path, vocabulary: Path, options: ReadOptions, tsrnet: Path | None, factor: int, fps: float | None
) -> SavedModel:
    state = read_state_dict(checkpoint)
    architecture, classes = _infer_architecture(state, checkpoint)
    shared = state.pop("conv1d.fc.weight") if architecture.base == "smkd" else None
    if shared is not None and not np.array_equal(shared, state["classifier.weight"]):
        raise InputError(f"{checkpoint}: conv1d.fc.weight and classifier.weight differ, but SMKD shares them")
    paper = paper_config("phoenix2014", architecture.base).data
    preprocessing = Preprocessing(
        size=paper.size,
        margin=paper.margin,
        fit=paper.fit,
        interpolation=paper.interpolation,
        fps=fps or (15.0 if architecture.base == "mstnet_csl" else 25.0),
    )
    base_model = create_base_model(architecture, classes, {})
    like = base_model_shapes(base_model, preprocessing.size)
    variables = from_torch(state, like, base_model_rules(architecture.base), checkpoint)

    glosses = read_vocabulary(vocabulary, options)
    if len(glosses) != classes - 1:
        raise InputError(
            f"{vocabulary}: gives {len(glosses)} glosses, but {checkpoint} has {classes - 1} beside the blank. "
            "The releases use the sorted glosses of train, dev and test together"
        )
    upsamplers = {}
    own = Method(PAPERS_METHOD, factor) if tsrnet else DENSE
    if tsrnet:
        width = feature_width(base_model, preprocessing.size)
        like = jax.eval_shape(lambda: init_upsampler(own.upsampler(), width, jax.random.key(0)))
        weights = from_torch(read_state_dict(tsrnet), like, TSRNET_RULES, tsrnet)
        upsamplers[own.key] = TrainedUpsampler("depthwise", weights)
    return SavedModel(architecture, glosses, preprocessing, variables, upsamplers, own)


def read_state_dict(path: Path) -> State:
    if path.suffix.lower() not in (".pt", ".pth", ".safetensors"):
        raise InputError(f"{path}: expected a .pt, .pth or .safetensors file")
    state = read_safetensors(path) if path.suffix.lower() == ".safetensors" else _read_pickle(path)
    # Runs on several GPUs wrap modules in `module`.
    return {re.sub(r"(^|(?<=\.))module\.", "", key): value for key, value in state.items()}


def _read_pickle(path: Path) -> State:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        import torch
    except ModuleNotFoundError:
        raise InputError(f"{path}: reading this format needs PyTorch: pip install torch") from None
    # Beside the weights, the releases pickle scores and random states, under the names of NumPy 1.
    allowed: list[Any] = [np.ndarray, np.dtype, np.dtypes.UInt32DType, np.dtypes.Float64DType]
    for function in (np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]):
        allowed += [function, (function, f"numpy.core.multiarray.{getattr(function, '__name__', '')}")]
    try:
        with torch.serialization.safe_globals(allowed):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        needed = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"loading it would run code ({needed[1]})" if needed else "it is damaged, or not a PyTorch checkpoint"
        raise InputError(f"{path}: cannot be imported: {cause}") from error
    if isinstance(content, Mapping):
        content = content.get("moduleNet_state_dict", content.get("model_state_dict", content))
    if not isinstance(content, Mapping) or not all(isinstance(value, torch.Tensor) for value in content.values()):
        raise InputError(f"{path}: holds no state dict, bare or under moduleNet_state_dict or model_state_dict")
    return {key: value.detach().float().numpy() for key, value in content.items()}


def _infer_architecture(state: State, path: Path) -> tuple[Architecture, int]:
    """The architecture and the number of classes."""
    if any(key.startswith("temporalUpSample.") for key in state) and "conv2d.conv1.weight" not in state:
        raise InputError(f"{path}: is a TSRNet. Pass it as --tsrnet, with its base model as --checkpoint")
    if "conv1D1_1.weight" in state:
        base = "mstnet" if "classifier3.weight" in state else "mstnet_csl"
    elif "classifier1.weight" in state:
        base = "vac_zhu"
    elif "conv1d.fc.weight" in state:
        base = "vac" if "classifier.bias" in state else "smkd"
    else:
        base = "cnn_bilstm"
    head = state.get("classifier1.weight" if base.startswith("mstnet") else "classifier.weight", np.empty(0))

    foreign = [key for key in state if key.startswith("conv2d.") and not _PLAIN_RESNET.fullmatch(key)]
    if foreign or head.ndim != 2 or state.get("conv2d.conv1.weight", np.empty(0)).ndim != 4:
        kind = "CorrNet" if any(".corr" in key for key in foreign) else "another architecture"
        raise InputError(
            f"{path}: is {kind}; tsr_jax imports {SUPPORTED}. Its keys include {name_some(foreign or list(state))}"
        )
    classes, width = head.T.shape if base == "smkd" else head.shape
    extractor = "resnet34" if "conv2d.layer1.2.conv1.weight" in state else "resnet18"
    return Architecture(base, extractor, width), classes


def read_vocabulary(path: Path, options: ReadOptions) -> tuple[str, ...]:
    """A text file with a gloss a line in class order, or a corpus, whose glosses are sorted over all splits."""
    if path.is_dir() or is_table(path, options.layout):
        corpus = _read_any_release(path, options)
        raise_faults(str(path), corpus.faults)
        return tuple(sorted({gloss for clip in corpus.clips for gloss in clip.glosses}))
    glosses = []
    for number, line in enumerate(unicodedata.normalize("NFC", read_text(path)).split("\n"), start=1):
        if len(line.split()) > 1:
            raise InputError(f"{path}, line {number}: expected one gloss a line, found {line[:60]!r}")
        glosses += line.split()
    if repeated := [gloss for gloss, count in Counter(glosses).items() if count > 1]:
        raise InputError(f"{path}: lists these glosses more than once: {name_some(repeated)}")
    return tuple(glosses)


def _read_any_release(path: Path, options: ReadOptions) -> Corpus:
    """The corpus. A folder that no reader is named for, and that is not the user's own corpus, may be any release."""
    if path.is_file() or is_corpus(path, options):
        return read_corpus(path, options)
    releases = [name for name, reader in READERS.items() if reader.is_release]
    for name in releases:
        with contextlib.suppress(NoRelease):
            return read_corpus(path, options._replace(reader=name))
    raise InputError(f"{path}: is not a release of {', '.join(releases)}. Give one, or a file with a gloss a line")
