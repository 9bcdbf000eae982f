"""Making the splits that a corpus lacks, by a rule that depends on names alone."""

import hashlib
from collections import defaultdict
from dataclasses import replace

from tsr_jax.data.clips import Clip
from tsr_jax.errors import InputError
from tsr_jax.progress import log

MIN_SIGNERS = 5


def assign_splits(clips: list[Clip], dev_share: float, test_share: float) -> list[Clip]:
    """Holds out test and dev when no clip has a split, and dev alone when only that is missing."""
    present = {clip.split for clip in clips}
    shares = {"test": test_share if present == {""} else 0, "dev": 0 if "dev" in present else dev_share}
    shares = {split: share for split, share in shares.items() if share}
    pool = [clip for clip in clips if clip.split in ("", "train")]
    held_out = _hold_out(pool, shares) if shares and pool else {}
    return [replace(clip, split=held_out.get(clip.id, clip.split or "train")) for clip in clips]


def _hold_out(pool: list[Clip], shares: dict[str, float]) -> dict[str, str]:
    groups, unit = _groups(pool, by_signer=True), "signers"
    if not all(clip.signer for clip in pool) or len(groups) < MIN_SIGNERS:
        groups, unit = _groups(pool, by_signer=False), "recordings"
    if len(groups) <= len(shares):
        raise InputError(
            f"{len(groups)} {unit} are too few to hold out {' and '.join(shares)}. Add a split column, or train on "
            "all of them with --config.data.dev_share=0 --config.data.test_share=0"
        )
    names = sorted(groups, key=lambda name: hashlib.sha256(name.encode()).digest(), reverse=True)
    held_out: dict[str, str] = {}
    for index, (split, share) in enumerate(shares.items()):
        taken: list[Clip] = []
        # Train, and each split still to come, keep at least one group.
        while len(taken) < share * len(pool) and len(names) > len(shares) - index:
            taken += groups[names.pop()]
        held_out.update({clip.id: split for clip in taken})
        signers = f" ({', '.join(sorted({clip.signer for clip in taken}))})" if unit == "signers" else ""
        log.info(
            f"No {split} split given: whole {unit} are held out, in the order of the SHA-256 of their names, "
            f"until {split} has {share:.0%} of {len(pool)} clips. It got {len(taken)}{signers}."
        )
    return held_out


def _groups(clips: list[Clip], by_signer: bool) -> dict[str, list[Clip]]:
    """Clips that must stay together, under the least of their names. A shared recording joins two signers."""
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while leaders.setdefault(name, name) != name:
            name = leaders[name]
        return name

    def names(clip: Clip) -> tuple[str, str]:
        recording = f"video {clip.recording or clip.id}"
        return f"signer {clip.signer.casefold()}" if by_signer else recording, recording

    for clip in clips:
        least, other = sorted(map(leader, names(clip)))
        leaders[other] = least
    groups = defaultdict(list)
    for clip in clips:
        groups[leader(names(clip)[0])].append(clip)
    return groups
