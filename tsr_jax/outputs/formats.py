"""The output formats by name, and those that are plain lines: text, JSON and ctm."""

import json
from collections.abc import Sequence
from pathlib import Path

from tsr_jax.corpora.clips import as_id
from tsr_jax.errors import InputError
from tsr_jax.inference.transcript import Transcript
from tsr_jax.outputs.elan import format_eaf
from tsr_jax.outputs.subtitles import format_subtitles
from tsr_jax.outputs.text import writable

FORMATS = ("text", "json", "ctm", "vtt", "srt", "eaf")
ONE_PER_VIDEO = ("vtt", "srt", "eaf")
# These put all of a video's glosses on one timeline, where an input that is named twice would double them.
ONE_TIMELINE = ("ctm", *ONE_PER_VIDEO)


def render(format: str, transcripts: Sequence[Transcript], out: Path | None, named: bool) -> str:
    """The whole output, with its last line end.

    Args:
        format: One of `FORMATS`.
        transcripts: For a format in `ONE_PER_VIDEO`, one or more stretches of the same video.
        out: The file that the output is meant for, which an ELAN file's relative link starts from.
        named: Whether a line of text starts with the video's name and a tab.
    """
    if format in ONE_PER_VIDEO:
        in_order = sorted(transcripts, key=lambda transcript: transcript.start)
        return format_eaf(in_order, out) if format == "eaf" else format_subtitles(format, in_order)
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}; use one of {', '.join(FORMATS)}")
    return "".join(_lines(format, transcript, named) for transcript in transcripts)


def _lines(format: str, transcript: Transcript, named: bool) -> str:
    video = transcript.video
    glosses = transcript.glosses
    if format == "json":
        return (
            json.dumps({"video": video, "glosses": [gloss._asdict() for gloss in glosses]}, ensure_ascii=False) + "\n"
        )
    if format == "ctm":
        from tsr_jax.scoring.reports import format_ctm

        return format_ctm({as_id(video): glosses})
    name = f"{writable(video)}\t" if named else ""
    return name + " ".join("_".join(gloss.gloss.split()) for gloss in glosses) + "\n"
