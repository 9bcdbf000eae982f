"""Timed glosses as text, JSON, ctm, subtitles and ELAN files."""

import html
import json
import mimetypes
import os
import re
import textwrap
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from tsr_jax.corpora.clips import as_id
from tsr_jax.errors import InputError
from tsr_jax.inference.transcript import Gloss, Transcript

FORMATS = ("text", "json", "ctm", "vtt", "srt", "eaf")
ONE_PER_VIDEO = ("vtt", "srt", "eaf")
# These put all of a video's glosses on one timeline, where an input that is named twice would double them.
ONE_TIMELINE = ("ctm", *ONE_PER_VIDEO)

MIN_CUE_MS = 1000
MAX_CUE_MS = 5000
PAUSE_MS = 1000
READING_MS_PER_CHARACTER = 60
LINE_CHARACTERS = 42

# Control characters, and the others that XML or UTF-8 cannot hold.
_UNWRITABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_SRT_MARKUP = re.compile(r"[<>{}\\]|&(?=#?\w+;)")
_TO_FULL_WIDTH = 0xFEE0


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
        return _eaf(in_order, out) if format == "eaf" else _subtitles(format, in_order)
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
    name = f"{_writable(video)}\t" if named else ""
    return name + " ".join("_".join(gloss.gloss.split()) for gloss in glosses) + "\n"


def _writable(text: str) -> str:
    return _UNWRITABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def _label(gloss: Gloss) -> str:
    return _writable(" ".join(gloss.gloss.split()))


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _cues(transcripts: Sequence[Transcript]) -> list[tuple[int, int, str]]:
    """The start, end and text of each cue. Starts lie at least `MIN_CUE_MS` apart, so that each has room to last."""
    limit = max(MIN_CUE_MS, *(_ms(transcript.end) for transcript in transcripts))
    cues: list[tuple[int, int, str]] = []
    for transcript in transcripts:
        for index, gloss in enumerate(transcript.glosses):
            start = min(_ms(gloss.start), limit - MIN_CUE_MS)
            end = _ms(gloss.end)
            text = _label(gloss)
            if cues:
                cue_start, cue_end, cue_text = cues[-1]
                is_full = len(f"{cue_text} {text}") > LINE_CHARACTERS or end - cue_start > MAX_CUE_MS
                is_over = is_full or index == 0 or _ms(gloss.start) - cue_end >= PAUSE_MS
                if not is_over or start - cue_start < MIN_CUE_MS:
                    start = cue_start
                    end = max(cue_end, end)
                    text = f"{cue_text} {text}"
                    cues.pop()
            cues.append((start, end, text))
    next_starts = [start for start, _, _ in cues[1:]] + [limit]
    return [
        (start, min(next_start, max(end, start + MIN_CUE_MS, start + READING_MS_PER_CHARACTER * len(text))), text)
        for (start, end, text), next_start in zip(cues, next_starts, strict=False)
    ]


def _subtitles(format: str, transcripts: Sequence[Transcript]) -> str:
    def clock(ms: int) -> str:
        mark = "." if format == "vtt" else ","
        return f"{ms // 3600000:02}:{ms // 60000 % 60:02}:{ms // 1000 % 60:02}{mark}{ms % 1000:03}"

    blocks = ["WEBVTT\n\n"] if format == "vtt" else []
    for number, (start, end, text) in enumerate(_cues(transcripts), start=1):
        text = textwrap.fill(text, LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False)
        if format == "vtt":
            text = html.escape(text, quote=False)
        else:
            # SRT has no escapes, so what a player would obey becomes its full-width twin.
            text = _SRT_MARKUP.sub(lambda match: chr(ord(match[0]) + _TO_FULL_WIDTH), text)
        blocks.append(f"{number}\n{clock(start)} --> {clock(end)}\n{text}\n\n")
    return "".join(blocks)


def _boundaries(transcripts: Sequence[Transcript]) -> list[list[int]]:
    """For each sentence: its start, each gloss's start and end, and its end, in milliseconds.

    They never decrease, because ELAN allows neither overlaps on a tier nor an annotation of no length.
    """
    sentences: list[list[int]] = []
    last_start = last_end = 0
    for video, glosses, start, end in transcripts:
        if _ms(glosses[0].start) < last_start:
            raise InputError(
                f"{video}: the glosses of two stretches overlap at {glosses[0].start:.2f} s, which one ELAN tier "
                "cannot hold. Make the stretches disjoint, or choose another format"
            )
        times = []
        for gloss in glosses:
            last_start = _ms(gloss.start)
            times.append(max(last_end, min(last_start, _ms(end) - 1)))
            last_end = max(times[-1] + 1, _ms(min(gloss.end, end)))
            times.append(last_end)
        first = min(_ms(start), times[0])
        if sentences and sentences[-1][-1] > first:
            first = sentences[-1][-1] = max(first, sentences[-1][-2])
        sentences.append([first, *times, max(_ms(end), last_end)])
    return sentences


def _eaf(transcripts: Sequence[Transcript], out: Path | None) -> str:
    from pympi.Elan import Eaf, to_string

    eaf = Eaf(author="tsr_jax")
    eaf.adocument["DATE"] = datetime.now(UTC).isoformat(timespec="seconds")
    eaf.header.update(MEDIA_FILE="", TIME_UNITS="milliseconds")
    video = Path(transcripts[0].video).resolve()
    relative = None
    # On Windows, no relative path leads to another drive.
    if out and out.resolve().drive == video.drive:
        relative = _writable(Path(os.path.relpath(video, out.resolve().parent)).as_posix())
        relative = relative if relative.startswith("../") else f"./{relative}"
    eaf.add_linked_file(video.as_uri(), relative, mimetypes.guess_type(video)[0] or "unknown")
    eaf.remove_tier("default")
    eaf.add_linguistic_type("association", "Symbolic_Association", timealignable=False)
    eaf.add_tier("sentences")
    eaf.add_tier("glosses")
    eaf.add_tier("confidence", "association", parent="glosses")
    # The tiers are filled directly: pympi's own methods search a whole tier for each dependent annotation.
    sentences = eaf.tiers["sentences"][0]
    glosses = eaf.tiers["glosses"][0]
    confidences = eaf.tiers["confidence"][1]
    signed = [transcript for transcript in transcripts if transcript.glosses]
    for transcript, times in zip(signed, _boundaries(signed), strict=True):
        first, *slots, last = map(eaf.generate_ts_id, times)
        sentences[eaf.generate_annotation_id()] = (first, last, " ".join(map(_label, transcript.glosses)), None)
        for gloss, start, end in zip(transcript.glosses, slots[::2], slots[1::2], strict=True):
            glosses[key := eaf.generate_annotation_id()] = (start, end, _label(gloss), None)
            confidences[eaf.generate_annotation_id()] = (key, f"{gloss.confidence:.3f}", None, None)
    # ELAN numbers the annotations that someone adds from here on.
    eaf.properties = [("lastUsedAnnotationId", eaf.maxaid)]
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{to_string(eaf).rstrip()}\n'
