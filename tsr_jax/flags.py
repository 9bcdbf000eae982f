"""The command line's commands and flags."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tsr_jax import commands
from tsr_jax.corpora.cells import parse_crop
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.errors import InputError
from tsr_jax.files import as_path
from tsr_jax.limits import FPS_RANGE, MAX_FACTOR, MAX_SENTENCE_FRAMES, PRECISIONS
from tsr_jax.outputs.formats import FORMATS
from tsr_jax.scoring.protocols import PROTOCOLS

SETTING_PREFIXES = ("--config.", "--noconfig.")
FLAG_FILE_HELP = "--flagfile=FILE reads further flags from a file, one a line."
BYTE_ORDER_MARK = "\ufeff"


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
    if not parts or not all(part.isdecimal() and 2 <= int(part) <= MAX_FACTOR for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of factors from 2 to {MAX_FACTOR}, such as 2,3,4")
    return sorted({int(part) for part in parts})


_factor = _within(int, 1, MAX_FACTOR)
_fps = _within(float, *FPS_RANGE)


def _add_job_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="a config file, or a bundled one's name: demo, custom, phoenix, ...")
    parser.add_argument("--workdir", type=_checked(as_path), help="where the run is kept (default: runs/<config name>)")
    parser.epilog = "Override any setting as --config.NAME=VALUE, such as --config.data.source=manifest.csv. "
    parser.epilog += FLAG_FILE_HELP
    parser.set_defaults(run=commands.job)


def _add_model_flags(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--model", type=_checked(as_path), required=required, help="a model folder or a work directory")
    parser.add_argument("--code", type=_path, help="the file that defines the model's networks, if they are your own")


def _add_corpus_flags(parser: argparse.ArgumentParser) -> None:
    defaults = ReadOptions()
    group = parser.add_argument_group("reading a corpus")
    group.add_argument("--reader", default=defaults.reader, help="for an official release: phoenix2014, csl, ...")
    group.add_argument("--columns", default="", help="a manifest's own names for its columns: video=NAME,glosses=NAME")
    group.add_argument("--gloss-separator", default="", help="what separates a manifest's glosses, if not spaces")
    group.add_argument("--gloss-tiers", default=defaults.gloss_tiers, help="the ELAN tiers that hold glosses")
    group.add_argument("--sentence-tier", default="", help="the ELAN tier with one annotation for each sentence")
    group.add_argument("--pause", type=float, default=0.0, help="or the seconds of pause that end an ELAN sentence")


def _add_input_flags(parser: argparse.ArgumentParser, count: Any, about: str) -> None:
    parser.add_argument("inputs", nargs=count, metavar="INPUT", help=about)
    _add_model_flags(parser)
    parser.add_argument("--fps", type=_fps, help="the rate of folders of frames (default: the model's)")
    parser.add_argument("--crop", type=_checked(parse_crop), metavar="LEFT,TOP,WIDTH,HEIGHT", help="in pixels")
    about_reframing = "read a picture of another shape than the training videos whole"
    parser.add_argument("--no-reframe", dest="reframe", action="store_false", help=about_reframing)


def _add_output_flags(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--factor", type=_factor, help="run the CNN on one frame in N (default: the model's)")
    parser.add_argument("--method", help="how the skipped frames are rebuilt (default: the model's own way)")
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
    _add_job_commands(subparsers)
    _add_inference_commands(subparsers)
    _add_file_commands(subparsers)
    return parser


def _add_command(subparsers: Any, name: str, summary: str, run: Callable[[argparse.Namespace], None]) -> Any:
    parser = subparsers.add_parser(name, help=summary, description=summary, epilog=FLAG_FILE_HELP, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def _add_job_commands(subparsers: Any) -> None:
    _add_job_flags(_add_command(subparsers, "prepare", "check a corpus and store its frames", commands.job))
    evaluate = _add_command(subparsers, "evaluate", "score a model on a corpus", commands.job)
    _add_job_flags(evaluate)
    evaluate.add_argument("--model", type=_checked(as_path), help="a model folder (default: the work directory's own)")

    study = _add_command(subparsers, "study", "train and compare every method at several factors", commands.job)
    _add_job_flags(study)
    study.add_argument("--factors", type=_factors, default=[2, 3, 4], help="default: 2,3,4")
    study.add_argument("--methods", default="", help="the learned methods to train, separated by commas (default: all)")
    study.add_argument("--budget", type=_within(float, 0, 100), default=1.0, help="points of dev WER to spend")
    study.add_argument("--seeds", type=_within(int, 1, 100), default=1, help="how many seeds to run it all with")
    study.add_argument("--ablations", action="store_true", help="also vary TSRNet's sampling, loss and block")
    rivals = "also train on smaller frames, and on one frame in n, to match all factors or these"
    study.add_argument("--rivals", nargs="?", type=_factors, const=True, metavar="FACTORS", help=rivals)

    cost = _add_command(subparsers, "cost", "parameters, multiply-adds and time, by part and factor", commands.cost)
    cost.add_argument("--config", help="a config file or a bundled one's name, with any --config.NAME=VALUE")
    _add_model_flags(cost, required=False)
    cost.add_argument("--factors", type=_factors, help="default: the config's or the model's")
    cost.add_argument("--frames", type=_within(int, 1, MAX_SENTENCE_FRAMES), default=200, help="the clip's length")
    cost.add_argument("--classes", type=_within(int, 2, 100_000), default=1296, help="for a config, with the blank")
    cost.add_argument("--format", choices=("text", "json"), default="text")


def _add_inference_commands(subparsers: Any) -> None:
    predict = _add_command(subparsers, "predict", "recognise the glosses in videos", commands.predict)
    _add_input_flags(predict, "+", "video files or folders of frames")
    _add_output_flags(predict, default="text")

    align = _add_command(subparsers, "align", "find the times of known glosses", commands.align)
    _add_input_flags(align, 1, "a video, a folder of frames, or a corpus")
    align.add_argument("--glosses", help="the video's glosses, separated by spaces")
    _add_output_flags(align, default="json")
    _add_corpus_flags(align)

    serve = _add_command(subparsers, "serve", "try a model on a local web page", commands.serve)
    _add_model_flags(serve)
    serve.add_argument("--host", default="127.0.0.1", help="any other address opens the page to the network")
    serve.add_argument("--port", type=_within(int, 1, 65535), default=7860)
    serve.add_argument("--max-megabytes", type=_within(int, 1, 10_000), default=200, help="the largest upload")
    serve.add_argument("--precision", choices=PRECISIONS, default="auto")

    quantize = _add_command(
        subparsers, "quantize", "copy a model with an int8 extractor, for fast CPU inference", commands.quantize
    )
    _add_input_flags(quantize, "+", "clips to calibrate on, or a corpus")
    _add_corpus_flags(quantize)
    quantize.add_argument("--out", type=_path, required=True, help="the new model folder")


def _add_file_commands(subparsers: Any) -> None:
    score = _add_command(subparsers, "score", "the WER of any system's output", commands.score)
    score.add_argument("--ref", type=_path, required=True, help="stm, ctm, a corpus, or lines of `id gloss gloss ...`")
    score.add_argument("--hyp", type=_path, required=True, help="any of the same")
    score.add_argument(
        "--no-ids", dest="has_ids", action="store_false", help="lines hold just glosses, and pair in order"
    )
    _add_corpus_flags(score)
    score.add_argument("--protocol", choices=PROTOCOLS, help="default: plain, or that of a release in --ref")
    score.add_argument("--format", choices=("text", "json"), default="text")

    convert = _add_command(
        subparsers, "import", "turn a PyTorch checkpoint into a model folder", commands.import_checkpoint
    )
    convert.add_argument("--checkpoint", type=_path, required=True, help="a .pt, .pth or .safetensors file")
    convert.add_argument("--vocabulary", type=_path, required=True, help="a gloss a line, or a corpus")
    convert.add_argument("--out", type=_path, required=True, help="the new model folder")
    convert.add_argument("--tsrnet", type=_path, help="the checkpoint of its TSRNet")
    convert.add_argument("--factor", type=_factor, help="the factor that the TSRNet was trained for")
    convert.add_argument("--fps", type=_fps, help="the rate it was trained at (default: the release's)")
    _add_corpus_flags(convert)


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """The command's own flags, with its `--config.NAME=VALUE` flags left as text in `settings`."""
    parser = create_parser()
    try:
        settings, others = _take_settings(_expand_flag_files(arguments))
    except InputError as error:
        parser.error(str(error))
    flags = parser.parse_args(others)
    if flags.command and others[0] != flags.command:
        parser.error(f"the command comes before its flags: tsr {flags.command} ...")
    if flags.run is commands.job and not flags.config:
        parser.error("--config is required; try --config=demo")
    if flags.run not in (commands.job, commands.cost) and settings:
        parser.error(f"{flags.command} takes no --config settings")
    flags.settings = settings
    return flags


def _expand_flag_files(arguments: Sequence[str]) -> list[str]:
    """Puts each `--flagfile`'s lines in its place."""
    files = [argument for argument in arguments if argument.startswith("--flagfile")]
    if not files:
        return list(arguments)
    # Imported here, as it would add a third to the time of `score`.
    from absl import flags

    try:
        lines = flags.FlagValues().read_flags_from_files(arguments)
    except flags.Error as error:
        raise InputError(str(error).removeprefix("ERROR:: ")) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{' '.join(files)}: not UTF-8 text. Save it as UTF-8") from error
    expanded = []
    for line in lines:
        if not line.startswith(BYTE_ORDER_MARK):
            expanded.append(line)
            continue
        # The mark has hidden from absl what kind of line this is.
        first_line = line.removeprefix(BYTE_ORDER_MARK).strip()
        if first_line and not first_line.startswith(("#", "//")):
            expanded += _expand_flag_files([first_line])
    return expanded


def _take_settings(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The flags of settings, each as one argument, and the other arguments."""
    settings: list[str] = []
    others = []
    may_take_value = False
    for argument in arguments:
        is_setting = argument.startswith(SETTING_PREFIXES)
        if is_setting:
            settings.append(argument)
        elif may_take_value and not argument.startswith("--"):
            settings[-1] += f"={argument}"
        else:
            others.append(argument)
        may_take_value = is_setting and "=" not in argument
    return settings, others
