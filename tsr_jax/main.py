"""The command line: flags and dispatch."""

import argparse
import io
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from tsr_jax import commands
from tsr_jax.data.cells import parse_crop
from tsr_jax.errors import InputError, Stopped
from tsr_jax.files import as_path
from tsr_jax.inference.formats import FORMATS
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


def _positive(kind: type) -> Callable[[str], float]:
    def positive(text: str) -> float:
        if not 0 < kind(text) <= 1000:
            raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 1000")
        return kind(text)

    return positive


def _add_job_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="a config file, or a bundled one's name: demo, custom, phoenix, ...")
    parser.add_argument("--workdir", type=_checked(as_path), help="where the run is kept (default: runs/<config name>)")
    parser.epilog = "Override any setting as --config.NAME=VALUE, such as --config.data.source=manifest.csv."
    parser.set_defaults(run=commands.job)


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=_checked(as_path), required=True, help="a model folder or a work directory")
    parser.add_argument("--code", type=_path, help="the file that defines the model's networks, if they are your own")


def _add_input_flags(parser: argparse.ArgumentParser, count: Any, about: str) -> None:
    parser.add_argument("inputs", nargs=count, metavar="INPUT", help=about)
    _add_model_flags(parser)
    parser.add_argument("--fps", type=_positive(float), help="the rate of folders of frames (default: the model's)")
    parser.add_argument("--crop", type=_checked(parse_crop), metavar="LEFT,TOP,WIDTH,HEIGHT", help="in pixels")


def _add_output_flags(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--factor", type=_positive(int), help="run the CNN on one frame in N (default: the model's)")
    parser.add_argument("--method", help="nearest, linear, tsrnet, lean or adaptive (default: the model's)")
    parser.add_argument("--format", choices=FORMATS, default=default)
    parser.add_argument("--out", type=_path, help="a new file; for vtt, srt or eaf of several videos, a folder")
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

    predict = command("predict", "recognise the glosses in videos", commands.predict)
    _add_input_flags(predict, "+", "video files or folders of frames")
    _add_output_flags(predict, default="text")

    align = command("align", "find the times of known glosses", commands.align)
    _add_input_flags(align, 1, "a video, a folder of frames, or a manifest")
    align.add_argument("--glosses", help="the video's glosses, separated by spaces")
    _add_output_flags(align, default="json")

    serve = command("serve", "try a model on a local web page", commands.serve)
    _add_model_flags(serve)
    serve.add_argument("--host", default="127.0.0.1", help="any other address opens the page to the network")
    serve.add_argument("--port", type=int, default=7860)
    serve.add_argument("--max-megabytes", type=_positive(int), default=200, help="the largest upload")
    serve.add_argument("--precision", choices=PRECISIONS, default="auto")

    quantize = command("quantize", "copy a model with an int8 extractor, for fast CPU inference", commands.quantize)
    _add_input_flags(quantize, "+", "clips to calibrate on, or a manifest")
    quantize.add_argument("--out", type=_path, required=True, help="the new model folder")
    quantize.add_argument("--reader", help="read INPUT as an official release: phoenix2014, csl, ...")

    score = command("score", "the WER of any system's output", commands.score)
    score.add_argument("--ref", type=_path, required=True, help="stm, ctm, or lines of `id gloss gloss ...`")
    score.add_argument("--hyp", type=_path, required=True, help="ctm, stm, or lines of `id gloss gloss ...`")
    score.add_argument("--protocol", choices=PROTOCOLS, default="plain")
    score.add_argument("--format", choices=("text", "json"), default="text")

    convert = command("import", "turn a PyTorch checkpoint into a model folder", commands.import_checkpoint)
    convert.add_argument("--checkpoint", type=_path, required=True, help="a .pt, .pth or .safetensors file")
    convert.add_argument("--vocabulary", type=_path, required=True, help="a gloss a line, or a corpus folder")
    convert.add_argument("--out", type=_path, required=True, help="the new model folder")
    convert.add_argument("--tsrnet", type=_path, help="the checkpoint of its TSRNet")
    convert.add_argument("--factor", type=_positive(int), help="the factor that the TSRNet was trained for")
    convert.add_argument("--fps", type=_positive(float), help="the rate it was trained at (default: the release's)")
    return parser


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    parser, overrides, rest = create_parser(), {}, []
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
    if flags.run is not commands.job and overrides:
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


if __name__ == "__main__":
    sys.exit(main())
