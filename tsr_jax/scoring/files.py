"""The `score` command: pairing the clips of two files, and scoring them."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tsr_jax.corpora.clips import Clip, Corpus
from tsr_jax.corpora.manifest import Layout, is_table, read_manifest
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.errors import InputError, name_some, raise_faults
from tsr_jax.progress import log
from tsr_jax.scoring.metrics import Transcripts, edits_by_clip, word_errors
from tsr_jax.scoring.transcripts import read_lines, read_transcripts

# Alignment takes time in the product of two lengths.
MAX_GLOSSES = 3000


class _File(NamedTuple):
    transcripts: Transcripts
    corpus: Corpus  # which has no clips if the file is a plain transcript


def score_files(
    reference_file: Path, hypothesis_file: Path, protocol: str | None, options: ReadOptions, has_ids: bool = True
) -> tuple[dict[str, float], str]:
    """The WER with its counts, and the protocol used, which by default is the reference corpus's own.

    The clips that only one file has are named in the log.
    """
    if has_ids:
        reference = _read(reference_file, options)
        protocol = protocol or reference.corpus.protocol
        references, hypotheses = _pair_by_id(reference_file, reference, hypothesis_file, options.layout)
    else:
        protocol = protocol or "plain"
        references, hypotheses = _pair_by_line(reference_file, hypothesis_file)
    for file, transcripts in ((reference_file, references), (hypothesis_file, hypotheses)):
        for clip, glosses in transcripts.items():
            if len(glosses) > MAX_GLOSSES:
                raise InputError(f"{file}: {clip} has {len(glosses)} glosses, over the limit of {MAX_GLOSSES}")
    if missing := [clip for clip in references if clip not in hypotheses]:
        log.warning(
            f"{len(missing)} of {len(references)} references have no hypothesis and count as empty: "
            + name_some(missing)
        )
    if unknown := [clip for clip in hypotheses if clip not in references]:
        log.warning(
            f"{len(unknown)} of {len(hypotheses)} hypotheses have no reference and are not scored: {name_some(unknown)}"
        )
    return word_errors(edits_by_clip(references, hypotheses, protocol)), protocol


def _pair_by_line(reference_file: Path, hypothesis_file: Path) -> tuple[Transcripts, Transcripts]:
    references = read_lines(reference_file)
    hypotheses = read_lines(hypothesis_file)
    # Empty lines at a file's end are clips only if the other file has clips there.
    filled = [line for lines in (references, hypotheses) for line, glosses in lines.items() if glosses]
    if any(line not in references or line not in hypotheses for line in filled):
        raise InputError(
            f"{reference_file} has {len(references)} lines and {hypothesis_file} has {len(hypotheses)}, "
            "so they cannot be paired without ids"
        )
    return {line: references[line] for line in filled}, {line: hypotheses[line] for line in filled}


def _pair_by_id(
    reference_file: Path, reference: _File, hypothesis_file: Path, layout: Layout
) -> tuple[Transcripts, Transcripts]:
    references = reference.transcripts
    listed = reference.corpus.clips
    hypotheses = _read(hypothesis_file, ReadOptions(layout=layout)).transcripts
    if listed:
        hypotheses = _under_listed_ids(hypotheses, listed)
    if not references.keys() & hypotheses.keys():
        raise InputError(
            f"No id in {hypothesis_file} ({name_some(list(hypotheses), 3) or 'it is empty'}) "
            f"matches one in {reference_file} ({name_some(list(references), 3) or 'it is empty'})"
        )
    splits = {clip.split for clip in listed if clip.id in hypotheses}
    if any(clip.split not in splits for clip in listed):
        log.info(f"Scoring {' and '.join(sorted(splits))} alone, since the other splits have no hypothesis.")
        references = {clip.id: references[clip.id] for clip in listed if clip.split in splits}
    return references, hypotheses


def _read(path: Path, options: ReadOptions) -> _File:
    if path.is_dir():
        # Imported here, as the readers load video libraries that a transcript does not need.
        from tsr_jax.corpora.readers import read_corpus

        corpus = read_corpus(path, options)
    elif is_table(path, options.layout):
        corpus = read_manifest(path, 0.0, options.layout, needs_glosses=False)
    else:
        return _File(read_transcripts(path), Corpus([]))
    raise_faults(str(path), corpus.faults)
    transcripts = {}
    for clip in corpus.clips:
        if clip.id in transcripts:
            raise InputError(f"{clip.origin}: {clip.id} appears twice")
        # The other formats write a space inside a gloss so.
        transcripts[clip.id] = [gloss.replace(" ", "_") for gloss in clip.glosses]
    return _File(transcripts, corpus)


def _under_listed_ids(hypotheses: Transcripts, listed: list[Clip]) -> Transcripts:
    """`predict` names a video from the current folder, and a manifest names it from its own."""
    ids = {clip.id for clip in listed}
    whole = [clip for clip in listed if not (clip.source.start or clip.source.end or clip.source.crop)]
    by_path = {os.path.realpath(clip.source.path): clip.id for clip in whole}
    renamed = {}
    for name, glosses in hypotheses.items():
        clip = name if name in ids else by_path.get(os.path.realpath(unquote(name)), name)
        if clip in renamed:
            raise InputError(f"{clip} has two hypotheses, one of them under the name {name}")
        renamed[clip] = glosses
    return renamed
