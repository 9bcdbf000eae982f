"""Timed glosses as an ELAN file."""

import mimetypes
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from tsr_jax.errors import InputError
from tsr_jax.inference.transcript import Transcript
from tsr_jax.outputs.text import label_of, milliseconds, writable


def _boundaries(transcripts: Sequence[Transcript]) -> list[list[int]]:
    """For each sentence: its start, each gloss's start and end, and its end, in milliseconds.

    They never decrease, because ELAN allows neither overlaps on a tier nor an annotation of no length.
    """
    sentences: list[list[int]] = []
    last_start = 0
    last_end = 0
    for video, glosses, start, end in transcripts:
        if milliseconds(glosses[0].start) < last_start:
            raise InputError(
                f"{video}: the glosses of two stretches overlap at {glosses[0].start:.2f} s, which one ELAN tier "
                "cannot hold. Make the stretches disjoint, or choose another format"
            )
        times = []
        for gloss in glosses:
            last_start = milliseconds(gloss.start)
            times.append(max(last_end, min(last_start, milliseconds(end) - 1)))
            last_end = max(times[-1] + 1, milliseconds(min(gloss.end, end)))
            times.append(last_end)
        first = min(milliseconds(start), times[0])
        if sentences and sentences[-1][-1] > first:
            # The sentence before gives way, as far back as its last gloss's end.
            first = max(first, sentences[-1][-2])
            sentences[-1][-1] = first
        sentences.append([first, *times, max(milliseconds(end), last_end)])
    return sentences


def _relative_link(video: Path, out: Path | None) -> str | None:
    # On Windows, no relative path leads to another drive.
    if out is None or out.resolve().drive != video.drive:
        return None
    link = writable(Path(os.path.relpath(video, out.resolve().parent)).as_posix())
    return link if link.startswith("../") else f"./{link}"


def format_eaf(transcripts: Sequence[Transcript], out: Path | None) -> str:
    """The transcripts are stretches of one video, in order, and `out` is where the file will lie."""
    from pympi.Elan import Eaf, to_string

    eaf = Eaf(author="tsr_jax")
    eaf.adocument["DATE"] = datetime.now(UTC).isoformat(timespec="seconds")
    eaf.header.update(MEDIA_FILE="", TIME_UNITS="milliseconds")
    video = Path(transcripts[0].video).resolve()
    eaf.add_linked_file(video.as_uri(), _relative_link(video, out), mimetypes.guess_type(video)[0] or "unknown")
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
        sentences[eaf.generate_annotation_id()] = (first, last, " ".join(map(label_of, transcript.glosses)), None)
        for gloss, start, end in zip(transcript.glosses, slots[::2], slots[1::2], strict=True):
            key = eaf.generate_annotation_id()
            glosses[key] = (start, end, label_of(gloss), None)
            confidences[eaf.generate_annotation_id()] = (key, f"{gloss.confidence:.3f}", None, None)
    # ELAN numbers the annotations that someone adds from here on.
    eaf.properties = [("lastUsedAnnotationId", eaf.maxaid)]
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{to_string(eaf).rstrip()}\n'
