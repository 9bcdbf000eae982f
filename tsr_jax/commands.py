"""What each command does with its flags. Each imports what it needs, so that short commands start fast."""

import json
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import tsr_jax
from tsr_jax.corpora.manifest import Layout, is_manifest
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.errors import InputError, raise_faults
from tsr_jax.files import is_url, resolved
from tsr_jax.outputs.destination import Output, choose_format
from tsr_jax.outputs.formats import ONE_TIMELINE
from tsr_jax.progress import log
from tsr_jax.video.source import Source

if TYPE_CHECKING:
    from tsr_jax.inference.recognizer import Recognizer
    from tsr_jax.settings.request import Request


def job(flags: Namespace) -> None:
    """The whole job, `prepare`, `evaluate` or `study`."""
    request = _request(flags.config, flags.settings)

    from tsr_jax import hosts
    from tsr_jax.runtime import enable_compilation_cache
    from tsr_jax.training.memory import run_steps_in_calling_thread

    run_steps_in_calling_thread()
    hosts.connect()
    enable_compilation_cache()
    model = getattr(flags, "model", None)
    name = f"{request.name}-{resolved(model).name}" if model else request.name
    workdir = flags.workdir or Path("runs") / name
    result = _study(flags, request, workdir) if flags.command == "study" else _run_job(flags, request, workdir)
    if hosts.is_leader():
        print(result)
    if not flags.command:
        log.info(f"The model is in {workdir / 'model'}. Try it with: tsr predict --model={workdir} VIDEO")


def _request(config: str, settings: list[str]) -> "Request":
    from tsr_jax.settings.overrides import parse_overrides
    from tsr_jax.settings.request import load_request

    return load_request(config, parse_overrides(settings))


def _run_job(flags: Namespace, request: "Request", workdir: Path) -> str:
    from tsr_jax.job.inputs import open_inputs
    from tsr_jax.job.rescore import rescore
    from tsr_jax.job.results import format_table
    from tsr_jax.job.run import run

    if flags.command == "prepare":
        return open_inputs(request, workdir).prepare()
    if flags.command == "evaluate":
        return format_table(rescore(request, workdir, flags.model))
    return format_table(run(request, workdir).rows)


def _study(flags: Namespace, request: "Request", workdir: Path) -> str:
    from tsr_jax.job.results import format_table
    from tsr_jax.study.sweep import Study, run_study

    # A bare --rivals matches every factor.
    rivals = flags.factors if flags.rivals is True else flags.rivals
    study = Study(
        flags.factors, flags.seeds, flags.ablations, rivals or (), flags.budget, flags.methods.replace(",", " ").split()
    )
    rows, recommendation = run_study(request, workdir, study)
    return f"{format_table(rows)}\n{recommendation}\nThe report is {workdir / 'study' / 'report.html'}"


def _sources(flags: Namespace) -> list[Source]:
    for name in flags.inputs:
        if is_url(name):
            raise InputError(f"{name}: is a URL. Download it, and give the file")
    return [Source(Path(name), flags.fps or 0.0, crop=flags.crop, reframe=flags.reframe) for name in flags.inputs]


def _read_options(flags: Namespace, folder_fps: float | None = None) -> ReadOptions:
    layout = Layout(flags.columns, flags.gloss_separator)
    return ReadOptions(flags.reader, folder_fps or 0.0, layout, flags.gloss_tiers, flags.sentence_tier, flags.pause)


def _load(flags: Namespace, precision: str) -> "Recognizer":
    from tsr_jax.runtime import enable_compilation_cache

    enable_compilation_cache()
    return tsr_jax.load(flags.model, code=flags.code, precision=precision)


def predict(flags: Namespace) -> None:
    format = choose_format(flags.format, flags.out, flags.default_format)
    if format in ONE_TIMELINE:
        flags.inputs = list(dict.fromkeys(flags.inputs))
    sources = _sources(flags)
    output = Output(format, flags.out, flags.inputs)
    recognizer = _load(flags, flags.precision)
    output.write(recognizer.predict_all(sources, recognizer.model.choose(flags.factor, flags.method)))


def _clips_to_align(flags: Namespace) -> list[tuple[Source, tuple[str, ...]]]:
    from tsr_jax.corpora.readers import is_corpus, read_corpus

    (source,) = _sources(flags)
    options = _read_options(flags, flags.fps)
    if flags.glosses is not None and not is_manifest(source.path):
        return [(source, options.layout.split_glosses(flags.glosses))]
    if flags.glosses is not None or not is_corpus(source.path, options):
        raise InputError('align takes a video with --glosses="A B C", or a corpus without')
    corpus = read_corpus(source.path, options)
    raise_faults("The corpus", corpus.faults)
    return [(clip.source.framed_like(source), clip.glosses) for clip in corpus.clips]


def align(flags: Namespace) -> None:
    clips = _clips_to_align(flags)
    format = choose_format(flags.format, flags.out, flags.default_format)
    if format in ONE_TIMELINE:
        clips = list(dict.fromkeys(clips))
    output = Output(format, flags.out, [str(source.path) for source, _ in clips])
    recognizer = _load(flags, flags.precision)
    output.write(recognizer.align_all(clips, recognizer.model.choose(flags.factor, flags.method)))


def serve(flags: Namespace) -> None:
    if not find_spec("gradio"):
        raise InputError('serve needs the serve extra: pip install ".[serve]"')
    from tsr_jax.outputs.page import serve

    serve(_load(flags, flags.precision), flags.host, flags.port, flags.max_megabytes)


def cost(flags: Namespace) -> None:
    if bool(flags.config) == bool(flags.model) or (flags.model and flags.settings):
        raise InputError("cost takes either --config, with any --config.NAME=VALUE, or --model")
    config = _request(flags.config or "custom", flags.settings).config

    from tsr_jax.runtime import enable_compilation_cache
    from tsr_jax.saved.folder import load_model
    from tsr_jax.study.profile import format_profile, methods_to_profile, profile, untrained_model
    from tsr_jax.user_code import load_code

    enable_compilation_cache()
    if flags.model:
        model = load_model(flags.model)
        own_factor = model.own.factor
    else:
        model = untrained_model(config, flags.classes)
        own_factor = config.factor
    methods = methods_to_profile(flags.factors or [own_factor])
    code = load_code(flags.code or config.model.code)
    rows = profile(model, code, methods, flags.frames, config.stage2.block, config.precision)
    print(json.dumps(rows) if flags.format == "json" else format_profile(rows, flags.frames))


def score(flags: Namespace) -> None:
    from tsr_jax.scoring.files import score_files

    result, protocol = score_files(flags.ref, flags.hyp, flags.protocol, _read_options(flags), flags.has_ids)
    text = "WER {wer:.2f}%: {sub} substitutions, {del} deletions and {ins} insertions in {words} glosses"
    print(json.dumps(result) if flags.format == "json" else f"{text.format_map(result)} ({protocol} protocol)")


def import_checkpoint(flags: Namespace) -> None:
    if bool(flags.tsrnet) != bool(flags.factor) or flags.factor == 1:
        raise InputError("--tsrnet and a --factor of 2 or more go together: the file does not store its factor")
    _refuse_used(flags.out)

    from tsr_jax.saved.folder import save_model
    from tsr_jax.saved.torch_import import import_model

    model = import_model(
        flags.checkpoint, flags.vocabulary, _read_options(flags), flags.tsrnet, flags.factor or 1, flags.fps
    )
    save_model(model, flags.out)
    network = model.architecture
    frames = model.preprocessing
    print(
        f"Imported {network.base} ({network.extractor}, width {network.width}, {len(model.vocabulary)} glosses, "
        f"factor {model.own.factor}) into {flags.out}.\nFrames are squashed to {frames.size + frames.margin} px "
        f"({frames.interpolation}) and cropped to {frames.size} px, at {frames.fps:g} fps."
    )


def quantize(flags: Namespace) -> None:
    _refuse_used(flags.out)

    from tsr_jax.inference.quantize import calibration_sources, compare, quantize_model, speedup
    from tsr_jax.inference.recognizer import Recognizer
    from tsr_jax.saved.folder import save_model
    from tsr_jax.user_code import load_code

    original = _load(flags, "float32")
    sources = calibration_sources(original.model, _sources(flags), _read_options(flags, flags.fps))
    model = quantize_model(original, sources)
    quantized = Recognizer(model, load_code(flags.code), "float32")
    report = compare(original, quantized, sources)
    gain = speedup(original, quantized)
    save_model(model, flags.out)
    print(
        f"Wrote {flags.out}. On the {len(sources)} clips that it was calibrated on, at factor {model.own.factor}:\n"
        f"Feature cosine: mean {report.mean_cosine:.4f}, lowest {report.lowest_cosine:.4f}; "
        f"relative error {report.relative_error:.1%}\nGlosses changed: {report.changed} of {report.glosses}"
    )
    print(f"On this machine the int8 extractor runs at {gain:.2f} times the speed of float32.")
    if gain < 1.1:
        print("That is no real gain, so use the float model here. int8 pays for a ResNet on a CPU with VNNI.")


def _refuse_used(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: is not empty. Choose a new folder")
