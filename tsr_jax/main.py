"""The command line: flags and dispatch."""

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from tsr_jax import commands
from tsr_jax.corpora.cells import parse_crop
from tsr_jax.errors import InputError, Stopped
from tsr_jax.files import as_path
from tsr_jax.outputs.formats import FORMATS
from tsr_jax.progress import log, log_to_stderr
from tsr_jax.scoring.protocols import PROTOCOLS

PRECISIONS = ("auto", "float32", "bfloat16")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _checked(parse: Callable[[str], object]) -> Callable[[str], object]:
    def checked(text: str) -> object:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return checked


def _within(kind: type, low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not {low} to {high}")
        return kind(text)

    return number


def _factors(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and 2 <= int(part) <= 64 for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of factors from 2 to 64, such as 2,3,4")
    return sorted({*map(int, parts)})


def _add_job_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="a config file, or a bundled one's name: demo, custom, phoenix, ...")
    parser.add_argument("--workdir", type=_checked(as_path), help="where the run is kept (default: runs/<config name>)")
    parser.epilog = "Override any setting as --config.NAME=VALUE, such as --config.data.source=manifest.csv."
    parser.set_defaults(run=commands.job)


def _add_model_flags(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--model", type=_checked(as_path), required=required, help="a model folder or a work directory")
    parser.add_argument("--code", type=_path, help="the file that defines the model's networks, if they are your own")


def _add_layout_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--columns", default="", help="a manifest's own names for its columns: video=NAME,glosses=NAME")
    parser.add_argument("--gloss-separator", default="", help="what separates a manifest's glosses, if not spaces")


def _add_input_flags(parser: argparse.ArgumentParser, count: Any, about: str) -> None:
    parser.add_argument("inputs", nargs=count, metavar="INPUT", help=about)
    _add_model_flags(parser)
    parser.add_argument(
        "--fps", type=_within(float, 0.1, 1000), help="the rate of folders of frames (default: the model's)"
    )
    parser.add_argument("--crop", type=_checked(parse_crop), metavar="LEFT,TOP,WIDTH,HEIGHT", help="in pixels")
    about_reframing = "read a picture of another shape than the training videos whole"
    parser.add_argument("--no-reframe", dest="reframe", action="store_false", help=about_reframing)


def _add_output_flags(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--factor", type=_within(int, 1, 64), help="run the CNN on one frame in N (default: the model's)"
    )
    parser.add_argument("--method", help="dense, nearest, linear, tsrnet, lean or adaptive (default: the model's)")
    parser.add_argument("--format", choices=FORMATS, help=f"default: that of the suffix of --out, or else {default}")
    parser.add_argument("--out", help="a new file, or a folder (ending in /) that gets a file for each video")
    parser.set_defaults(default_format=default)
    parser.add_argument("--precision", choices=PRECISIONS, default="auto")


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tsr",
        allow_abbrev=False,
        description="Continuous sign language recognition. With no command, runs the whole job for --config: "
        "prepare, stage one, stage two, evaluate. Run it again to continue. Try: tsr --config=demo",
    )
    _add_job_flags(parser)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(run=run)
        return subparser

    _add_job_flags(command("prepare", "check a corpus and store its frames", commands.job))
    evaluate = command("evaluate", "score a model on a corpus", commands.job)
    _add_job_flags(evaluate)
    evaluate.add_argument("--model", type=_checked(as_path), help="a model folder (default: the work directory's own)")

    study = command("study", "train and compare every method at several factors", commands.job)
    _add_job_flags(study)
    study.add_argument("--factors", type=_factors, default=[2, 3, 4], help="default: 2,3,4")
    study.add_argument("--budget", type=_within(float, 0, 100), default=1.0, help="points of dev WER to spend")
    study.add_argument("--seeds", type=_within(int, 1, 100), default=1, help="how many seeds to run it all with")
    study.add_argument("--ablations", action="store_true", help="also vary TSRNet's sampling, loss and block")
    rivals = "also train on smaller frames, and on one frame in n, to match all factors or these"
    study.add_argument("--rivals", nargs="?", type=_factors, const=True, metavar="FACTORS", help=rivals)

    cost = command("cost", "parameters, multiply-adds and time, by part and factor", commands.cost)
    cost.add_argument("--config", help="a config file or a bundled one's name, with any --config.NAME=VALUE")
    _add_model_flags(cost, required=False)
    cost.add_argument("--factors", type=_factors, help="default: the config's or the model's")
    cost.add_argument("--frames", type=_within(int, 1, 9000), default=200, help="the clip's length")
    cost.add_argument("--classes", type=_within(int, 2, 100_000), default=1296, help="for a config, with the blank")
    cost.add_argument("--format", choices=("text", "json"), default="text")

    predict = command("predict", "recognise the glosses in videos", commands.predict)
    _add_input_flags(predict, "+", "video files or folders of frames")
    _add_output_flags(predict, default="text")

    align = command("align", "find the times of known glosses", commands.align)
    _add_input_flags(align, 1, "a video, a folder of frames, or a manifest")
    align.add_argument("--glosses", help="the video's glosses, separated by spaces")
    _add_output_flags(align, default="json")
    _add_layout_flags(align)

    serve = command("serve", "try a model on a local web page", commands.serve)
    _add_model_flags(serve)
    serve.add_argument("--host", default="127.0.0.1", help="any other address opens the page to the network")
    serve.add_argument("--port", type=_within(int, 1, 65535), default=7860)
    serve.add_argument("--max-megabytes", type=_within(int, 1, 10_000), default=200, help="the largest upload")
    serve.add_argument("--precision", choices=PRECISIONS, default="auto")

    quantize = command("quantize", "copy a model with an int8 extractor, for fast CPU inference", commands.quantize)
    _add_input_flags(quantize, "+", "clips to calibrate on, or a manifest")
    _add_layout_flags(quantize)
    quantize.add_argument("--out", type=_path, required=True, help="the new model folder")
    quantize.add_argument("--reader", help="read INPUT as an official release: phoenix2014, csl, ...")

    score = command("score", "the WER of any system's output", commands.score)
    score.add_argument(
        "--ref", type=_path, required=True, help="stm, ctm, a manifest, or lines of `id gloss gloss ...`"
    )
    score.add_argument("--hyp", type=_path, required=True, help="any of the same")
    score.add_argument(
        "--no-ids", dest="has_ids", action="store_false", help="lines hold just glosses, and pair in order"
    )
    _add_layout_flags(score)
    score.add_argument("--protocol", choices=PROTOCOLS, default="plain")
    score.add_argument("--format", choices=("text", "json"), default="text")

    convert = command("import", "turn a PyTorch checkpoint into a model folder", commands.import_checkpoint)
    convert.add_argument("--checkpoint", type=_path, required=True, help="a .pt, .pth or .safetensors file")
    convert.add_argument("--vocabulary", type=_path, required=True, help="a gloss a line, or a corpus folder")
    convert.add_argument("--out", type=_path, required=True, help="the new model folder")
    convert.add_argument("--tsrnet", type=_path, help="the checkpoint of its TSRNet")
    convert.add_argument("--factor", type=_within(int, 1, 64), help="the factor that the TSRNet was trained for")
    convert.add_argument(
        "--fps", type=_within(float, 0.1, 1000), help="the rate it was trained at (default: the release's)"
    )
    return parser


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    parser = create_parser()
    overrides = {}
    rest = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument.startswith("--config."):
            name, equals, value = argument.removeprefix("--config.").partition("=")
            overrides[name] = value if equals else next(remaining, "--")
            if not equals and overrides[name].startswith("--"):
                parser.error(f"{argument} needs a value, as in {argument}=VALUE")
        else:
            rest.append(argument)
    flags = parser.parse_args(rest)
    if flags.command and rest[0] != flags.command:
        parser.error(f"the command comes before its flags: tsr {flags.command} ...")
    if flags.run is commands.job and not flags.config:
        parser.error("--config is required; try --config=demo")
    if flags.run not in (commands.job, commands.cost) and overrides:
        parser.error(f"{flags.command} takes no --config settings")
    flags.overrides = overrides
    return flags


def main(arguments: Sequence[str] | None = None) -> int:
    flags = parse_flags(sys.argv[1:] if arguments is None else arguments)
    log_to_stderr()
    # Glosses come in any script, whatever the locale.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        flags.run(flags)
    except InputError as error:
        log.error(f"error: {error}")
        return 1
    except OSError as error:
        log.error(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        return 1
    except KeyboardInterrupt as stop:
        log.error("Interrupted." + " Run the same command to continue." * (flags.run is commands.job))
        return 128 + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT)
    return 0


def _skip_stranded_writes(unraisable: Any) -> None:
    """Once one array of a checkpoint cannot be written, TensorStore prints a traceback for each of the others."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def launch() -> None:
    """The `tsr` program. It owns its process, so it may change what a library must leave alone."""
    sys.unraisablehook = _skip_stranded_writes
    # We name a damaged image ourselves.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    # JAX's modules are many objects that live as long as the process. Searching them for garbage as they load, and
    # again at exit, would take a fifth of a short command's time.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    launch()
