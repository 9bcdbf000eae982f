"""A corpus kept as a folder of ELAN files."""

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tsr_jax.corpora.clips import Clip, Corpus, as_id
from tsr_jax.corpora.elan.file import Annotation, ElanFile
from tsr_jax.corpora.elan.signers import gloss_tiers_by_signer, sentence_tier_of, video_of
from tsr_jax.corpora.groups import group_leaders
from tsr_jax.errors import InputError, name_some, raise_faults
from tsr_jax.progress import log
from tsr_jax.video.source import Source


@dataclass
class _Sign:
    gloss: str
    start: int  # milliseconds on the file's timeline
    end: int
    middle: float  # of the hand that starts, since the other may linger into the next sentence
    tiers: set[str]


@dataclass
class _Sentence:
    start: int
    end: int
    glosses: list[str] = field(default_factory=list)


def holds_only_elan(folder: Path) -> bool:
    """Whether a folder has ELAN files and no manifest."""
    return not (folder / "manifest.csv").exists() and any(folder.rglob("*.[eE][aA][fF]"))


def read_elan(folder: Path, gloss_tiers: Sequence[str], sentence_tier: str, pause: float) -> Corpus:
    """A clip for each sentence of each signer. Tiers are shell-style patterns, and `pause` is in seconds."""
    if not gloss_tiers:
        raise InputError("data.gloss_tiers is empty. Name the tiers that hold glosses, separated by commas")
    if not pause >= 0:
        raise InputError(f"data.pause is {pause:g}; it must be a length in seconds")
    if sentence_tier and pause:
        raise InputError("data.sentence_tier and data.pause are two ways to cut sentences. Give only one")
    clips: dict[str, list[Clip]] = {}
    faults: list[str] = []
    left_out: Counter[str] = Counter()
    tiers_used: set[str] = set()
    for path in _list_files(folder):
        name = path.relative_to(folder).as_posix()
        try:
            file = ElanFile(path)
            signers = gloss_tiers_by_signer(file, gloss_tiers)
        except (InputError, OSError) as error:
            faults.append(f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error))
            continue
        tiers_used.update(*signers.values())
        for signer in signers:
            try:
                found = _clips_of(file, name, signer, signers, sentence_tier, pause, left_out)
                clips.setdefault(name, []).extend(found)
            except InputError as error:
                faults.append(str(error))
    faults = list(dict.fromkeys(faults))
    if tiers_used:
        log.info(f"Glosses come from the tiers {name_some(sorted(tiers_used), 40)}.")
    _log_left_out(left_out)
    if not any(clips.values()):
        raise_faults("The corpus", faults)
        raise InputError(f"{folder}: no sentence has a gloss on the tiers {', '.join(gloss_tiers)}")
    return Corpus(_with_recordings(clips), faults=faults)


def _list_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. data.source must be a local folder of .eaf files")
    paths = sorted(folder.rglob("*.[eE][aA][fF]"))
    paths = [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]
    if not paths:
        raise InputError(f"{folder}: holds no .eaf files")
    return paths


def _log_left_out(left_out: Counter[str]) -> None:
    seconds = left_out.pop("milliseconds", 0) / 1000
    counts = "".join(f"; {what}: {count}" for what, count in sorted(left_out.items()) if count)
    log.info(f"Left out of the ELAN corpus: {seconds:.1f} s before and between sentences{counts}.")


def _clips_of(
    file: ElanFile,
    name: str,
    signer: str,
    signers: dict[str, list[str]],
    sentence_tier: str,
    pause: float,
    left_out: Counter[str],
) -> list[Clip]:
    signs = _signs({tier: file.annotations(tier) for tier in signers[signer]}, left_out)
    if not signs:
        left_out["signers with no glosses in a file"] += 1
        return []
    if pause:
        tier = " + ".join(signers[signer])
        sentences = _cut_at_pauses(signs, pause)
    else:
        tier = sentence_tier_of(file, signer, sentence_tier)
        sentences = _fill_sentences(signs, file.annotations(tier), left_out)
    video, time_origin = video_of(file, signer, signers)
    # Transcripts are split on white space, so an id may hold none.
    prefix = ":".join(as_id(part).replace(":", "%3A") for part in (name, signer) if part)
    clips = []
    covered = 0
    for sentence in sentences:
        origin = f"{file.path}, tier {tier}, at {_clock(sentence.start)}"
        start = sentence.start + time_origin
        end = sentence.end + time_origin
        if not 0 <= start < end:
            raise InputError(f"{origin}: the sentence has no length, or starts before {video.name} does")
        if sentence.start > covered:
            left_out["unannotated stretches"] += 1
            left_out["milliseconds"] += sentence.start - covered
        covered = sentence.end
        source = Source(video, start=start / 1000, end=end / 1000)
        clips.append(Clip(f"{prefix}:{sentence.start}", "", tuple(sentence.glosses), source, origin, signer))
    return clips


def _clock(milliseconds: int) -> str:
    """As ELAN shows a time."""
    return f"{milliseconds // 3600000:02}:{milliseconds // 60000 % 60:02}:{milliseconds % 60000 / 1000:06.3f}"


def _signs(tiers: dict[str, list[Annotation]], left_out: Counter[str]) -> list[_Sign]:
    """The glosses of all tiers in order of their starts. One that overlaps its twin on another tier counts once."""
    signs: list[_Sign] = []
    latest: dict[str, _Sign] = {}
    everything = [(annotation, tier) for tier, annotations in tiers.items() for annotation in annotations]
    for (start, end, gloss), tier in sorted(everything, key=lambda pair: pair[0].start):
        twin = latest.get(gloss)
        if not gloss:
            left_out["empty gloss annotations"] += 1
        elif twin and start < twin.end and tier not in twin.tiers:
            twin.end = max(twin.end, end)
            twin.tiers.add(tier)
        else:
            latest[gloss] = _Sign(gloss, start, end, (start + end) / 2, {tier})
            signs.append(latest[gloss])
    return signs


def _cut_at_pauses(signs: list[_Sign], pause: float) -> list[_Sentence]:
    sentences: list[_Sentence] = []
    for sign in signs:
        if not sentences or (sign.start - sentences[-1].end) / 1000 >= pause:
            sentences.append(_Sentence(sign.start, sign.end))
        sentences[-1].end = max(sentences[-1].end, sign.end)
        sentences[-1].glosses.append(sign.gloss)
    return sentences


def _fill_sentences(signs: list[_Sign], spans: list[Annotation], left_out: Counter[str]) -> list[_Sentence]:
    """Each sign goes to the sentence that holds its middle, since annotators' boundaries rarely agree exactly."""
    sentences = [_Sentence(start, end) for start, end, _ in spans]
    for sign in signs:
        index = bisect.bisect_right(sentences, sign.middle, key=lambda sentence: sentence.start) - 1
        if index >= 0 and sign.middle <= sentences[index].end:
            sentences[index].glosses.append(sign.gloss)
        else:
            left_out["glosses outside every sentence"] += 1
    left_out["sentences with no glosses"] += sum(not sentence.glosses for sentence in sentences)
    return [sentence for sentence in sentences if sentence.glosses]


def _with_recordings(clips: dict[str, list[Clip]]) -> list[Clip]:
    """Files that share a video, even through a third file, are one recording under the least of their names."""
    first_user: dict[Path, str] = {}
    links = [(name, first_user.setdefault(clip.source.path, name)) for name in clips for clip in clips[name]]
    leaders = group_leaders(links)
    return [replace(clip, recording=leaders[name]) for name in clips for clip in clips[name]]
