"""Timed glosses as WebVTT and SRT subtitles."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tsr_jax.inference.transcript import Transcript
from tsr_jax.outputs.text import label_of, milliseconds

MIN_CUE_MS = 1000
MAX_CUE_MS = 5000
PAUSE_MS = 1000
READING_MS_PER_CHARACTER = 60
LINE_CHARACTERS = 42
_SRT_MARKUP = re.compile(r"[<>{}\\]|&(?=#?\w+;)")
_TO_FULL_WIDTH = 0xFEE0


class _Cue(NamedTuple):
    start: int  # milliseconds
    end: int
    text: str


def format_subtitles(format: str, transcripts: Sequence[Transcript]) -> str:
    """`format` is `vtt` or `srt`, and the transcripts are stretches of one video, in order."""
    limit = max(MIN_CUE_MS, *(milliseconds(transcript.end) for transcript in transcripts))
    blocks = ["WEBVTT\n\n"] if format == "vtt" else []
    for number, cue in enumerate(_lengthened(_cues(transcripts, limit), limit), start=1):
        text = textwrap.fill(cue.text, LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False)
        blocks.append(
            f"{number}\n{_clock(format, cue.start)} --> {_clock(format, cue.end)}\n{_escape(format, text)}\n\n"
        )
    return "".join(blocks)


def _cues(transcripts: Sequence[Transcript], limit: int) -> list[_Cue]:
    """Their starts lie at least `MIN_CUE_MS` apart and before `limit`, so that each has room to last."""
    cues: list[_Cue] = []
    for transcript in transcripts:
        for index, gloss in enumerate(transcript.glosses):
            start = min(milliseconds(gloss.start), limit - MIN_CUE_MS)
            cue = _Cue(start, milliseconds(gloss.end), label_of(gloss))
            if cues:
                last = cues[-1]
                joined = _Cue(last.start, max(last.end, cue.end), f"{last.text} {cue.text}")
                is_full = len(joined.text) > LINE_CHARACTERS or cue.end - last.start > MAX_CUE_MS
                is_after_pause = index == 0 or milliseconds(gloss.start) - last.end >= PAUSE_MS
                if cue.start - last.start < MIN_CUE_MS or not (is_full or is_after_pause):
                    cues[-1] = joined
                    continue
            cues.append(cue)
    return cues


def _lengthened(cues: list[_Cue], limit: int) -> Iterator[_Cue]:
    """Each lasts long enough to be read, unless the next begins first."""
    next_starts = [cue.start for cue in cues[1:]] + [limit]
    for cue, next_start in zip(cues, next_starts, strict=False):
        reading_time = max(MIN_CUE_MS, READING_MS_PER_CHARACTER * len(cue.text))
        yield cue._replace(end=min(next_start, max(cue.end, cue.start + reading_time)))


def _clock(format: str, ms: int) -> str:
    mark = "." if format == "vtt" else ","
    return f"{ms // 3600000:02}:{ms // 60000 % 60:02}:{ms // 1000 % 60:02}{mark}{ms % 1000:03}"


def _escape(format: str, text: str) -> str:
    if format == "vtt":
        return html.escape(text, quote=False)
    # SRT has no escapes, so what a player would obey becomes its full-width twin.
    return _SRT_MARKUP.sub(lambda match: chr(ord(match[0]) + _TO_FULL_WIDTH), text)
