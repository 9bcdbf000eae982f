"""Which tiers and which video of an ELAN file belong to which signer."""

import fnmatch
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from tsr_jax.corpora.elan.file import ElanFile
from tsr_jax.errors import InputError
from tsr_jax.progress import log

DEFAULT_SENTENCE_TIER = "sentences"


def gloss_tiers_by_signer(file: ElanFile, patterns: Sequence[str]) -> dict[str, list[str]]:
    matches = {pattern: _matching(file, pattern) for pattern in patterns}
    if missing := [repr(pattern) for pattern, tiers in matches.items() if not tiers]:
        raise InputError(f"{file.path}: no tier matches {', '.join(missing)} of data.gloss_tiers. {_present(file)}")
    matched = {tier for tiers in matches.values() for tier in tiers}
    chosen = []
    for tiers in matches.values():
        # A pattern that would be left with nothing was meant for what it matches.
        chosen += [tier for tier in tiers if not file.ancestors(tier) & matched] or tiers
    signers: dict[str, list[str]] = {}
    for tier in dict.fromkeys(chosen):
        signers.setdefault(file.participant(tier), []).append(tier)
    if "" in signers and len(signers) > 1:
        raise InputError(
            f"{file.path}: some gloss tiers name a participant, but not {', '.join(signers[''])}. "
            "Set it in ELAN, under Tier > Change Tier Attributes"
        )
    return signers


def sentence_tier_of(file: ElanFile, signer: str, pattern: str) -> str:
    """The signer's own tier among those that match, or else one that names nobody."""
    tiers = _matching(file, pattern or DEFAULT_SENTENCE_TIER)
    if not tiers and not pattern:
        raise InputError(
            f"{file.path}: nothing says where sentences end. Name a tier that has one annotation for each with "
            "--config.data.sentence_tier=NAME, or cut wherever the glosses pause with --config.data.pause=SECONDS. "
            + _present(file)
        )
    if not tiers:
        raise InputError(f"{file.path}: no tier matches {pattern!r} of data.sentence_tier. {_present(file)}")
    own = [tier for tier in tiers if not signer or file.participant(tier) == signer]
    own = own or [tier for tier in tiers if not file.participant(tier)]
    if len(own) != 1:
        raise InputError(
            f"{file.path}: {signer or 'the signer'} needs one sentence tier, and has {len(own)} among "
            f"{', '.join(tiers)}. Change data.sentence_tier, which may be a pattern, or the tiers' participants"
        )
    return own[0]


def video_of(file: ElanFile, signer: str, signers: Collection[str]) -> tuple[Path, int]:
    """The signer's video and its time origin. ELAN does not record whom a video shows, so file names must."""
    videos = file.videos()
    if not videos:
        raise InputError(f"{file.path}: links to no video. Add one in ELAN, under Edit > Linked Files")
    others = {file.participant(tier) for tier in file.tiers} - {signer, ""}
    unclaimed = [video for video in videos if not any(_names(video.name, other) for other in others)]
    candidates = [video for video in unclaimed if _names(video.name, signer)]
    if not candidates and len(signers) == 1 and (len(videos) == 1 or not others):
        candidates = [video for video in videos if video in unclaimed or _names(video.name, signer)]
    found = {(video.path, video.time_origin) for video in candidates if video.path}
    names = ", ".join(video.name for video in candidates or videos)
    if candidates and not found:
        raise InputError(f"{file.path}: {names} is neither where its links point nor beside this file. Put it there")
    if len(found) != 1:
        raise InputError(
            f"{file.path}: cannot tell which video shows {signer or 'the signer'} alone, of {names}. Give each "
            "signer's tiers a participant, and link one video with that participant as a word of its name, as in "
            "story_S1.mp4. Or choose one signer's tiers with data.gloss_tiers, and link only that signer's video"
        )
    path, time_origin = found.pop()
    if len(candidates) > 1:
        log.info(f"{file.path}: using {path.name}, the only one of {names} that was found.")
    return path, time_origin


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()


def _matching(file: ElanFile, pattern: str) -> list[str]:
    """The tier of this name, or else those that match it. One that depends on another match is left out."""
    # The name itself comes first, since one such as `Gloss [left]` means something else as a pattern.
    if named := [tier for tier in file.tiers if _fold(tier) == _fold(pattern)]:
        return named
    matches = [tier for tier in file.tiers if fnmatch.fnmatchcase(_fold(tier), _fold(pattern))]
    return [tier for tier in matches if not file.ancestors(tier).intersection(matches)]


def _present(file: ElanFile) -> str:
    return f"Its tiers are: {', '.join(map(repr, file.tiers)) or 'none'}"


def _names(file_name: str, participant: str) -> bool:
    """Whether the participant stands as whole words in the name: `S1` does in `a_s1.mp4`, and not in `a_s10.mp4`."""
    words = r"[\W_]*".join(re.findall(r"[^\W_]+", _fold(participant)))
    return bool(words and re.search(rf"(?<![^\W_]){words}(?![^\W_])", _fold(Path(file_name).stem)))
