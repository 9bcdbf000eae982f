"""Making the splits that a corpus lacks, by a rule that the order of its rows does not change."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tsr_jax.corpora.clips import Clip, Corpus
from tsr_jax.corpora.groups import group_leaders
from tsr_jax.corpora.history import Footage, History
from tsr_jax.corpora.overlap import overlapping_pairs
from tsr_jax.errors import InputError, name_some
from tsr_jax.progress import log

Group = list[Clip]
# A split takes groups up to this multiple of its share, and is too small below this part of it.
MOST_OF_SHARE = 2
LEAST_OF_SHARE = 1 / 3
# Failing that it takes one larger group, if all that is held out then exceeds the shares by at most this.
MOST_EXCESS = {"signers": 0.25, "recordings": 0.3}


class TooFewToSplit(InputError):
    """Nothing can be held out."""


def split_corpus(
    corpus: Corpus,
    footage: Sequence[Footage],
    dev_share: float,
    test_share: float,
    history: History,
    recorded: Mapping[str, str] | None = None,
) -> Corpus:
    """`assign_splits`, where clips keep the splits that a run has `recorded` by id, or else those of the history."""
    ids = [clip.id for clip in corpus.clips]
    earlier = {**dict(zip(ids, history.splits_of(footage), strict=True)), **(recorded or {})}
    overlaps = [(ids[first], ids[second]) for first, second in overlapping_pairs([item.span for item in footage])]
    return replace(corpus, clips=assign_splits(corpus.clips, dev_share, test_share, earlier, overlaps))


def assign_splits(
    clips: list[Clip],
    dev_share: float,
    test_share: float,
    earlier: Mapping[str, str] | None = None,
    overlaps: Sequence[tuple[str, str]] = (),
) -> list[Clip]:
    """Holds out test and dev when no clip has a split, and dev alone when only that is missing.

    Args:
        clips: The corpus.
        dev_share: The part of the clips for dev.
        test_share: The part for test.
        earlier: By id, the splits that clips had for a model or a run. They keep those, unless they are given others.
        overlaps: The ids of each two clips that show the same signing.
    """
    present = {clip.split for clip in clips}
    shares = {}
    if test_share and present == {""}:
        shares["test"] = test_share
    if dev_share and "dev" not in present:
        shares["dev"] = dev_share
    pool = [clip for clip in clips if clip.split in ("", "train")]
    chosen = {}
    if shares and pool:
        chosen = _Splitter(pool, shares, earlier or {}, overlaps).split()
    return [replace(clip, split=chosen.get(clip.id, clip.split or "train")) for clip in clips]


class _Splitter:
    def __init__(
        self,
        pool: list[Clip],
        shares: dict[str, float],
        earlier: Mapping[str, str],
        overlaps: Sequence[tuple[str, str]],
    ):
        self._pool = pool
        self._shares = shares
        self._splits = {clip.id: earlier[clip.id] for clip in pool if earlier.get(clip.id) in ("train", *shares)}
        self._groups = {
            "signers": [group for group in _groups(pool, overlaps, by_signer=True) if _signers(group)],
            "recordings": _groups(pool, overlaps, by_signer=False),
        }

    def split(self) -> dict[str, str]:
        """Splits by id. A clip that has none is in train."""
        if self._splits:
            log.info(f"{len(self._splits)} of {len(self._pool)} clips keep the splits that they had in training.")
            self._spread_within(self._groups["recordings"])
            self._spread_within(self._groups["signers"], only_held_out=True)
        for split in self._shares:
            self._fill(split)
        return self._splits

    def _spread_within(self, groups: list[Group], only_held_out: bool = False) -> None:
        """New clips join the others of their group."""
        for group in groups:
            splits = {self._splits[clip.id] for clip in group if clip.id in self._splits}
            # A new clip of a training signer stays free, in case no signer is left to hold out.
            if not splits or (only_held_out and (len(splits) > 1 or "train" in splits)):
                continue
            for clip in group:
                self._splits.setdefault(clip.id, "train" if "train" in splits else min(splits))

    def _count(self, split: str) -> int:
        return sum(each == split for each in self._splits.values())

    def _fill(self, split: str) -> None:
        """Brings the split to its share with whole signers or, if those give too little, with whole recordings."""
        wanted = self._shares[split] * len(self._pool)
        had = self._count(split)
        if had >= wanted:
            return
        for unit in ("signers", "recordings"):
            taken = self._choose(split, unit)
            is_enough = had + len(taken) >= LEAST_OF_SHARE * wanted
            if taken and (is_enough or unit == "recordings"):
                self._splits.update({clip.id: split for clip in taken})
                names = f" ({name_some(_signers(taken))})" if unit == "signers" else ""
                log.info(
                    f"No {split} split given: whole {unit} are held out, in the order of the SHA-256 of their names, "
                    f"for {self._shares[split]:.0%} of {len(self._pool)} clips. It got {len(taken)}{names}."
                )
                return
        if not had:
            raise self._too_few()

    def _choose(self, split: str, unit: str) -> Group:
        """The clips of the groups that bring the split to its share."""
        wanted = self._shares[split] * len(self._pool)
        had = self._count(split)
        free = [group for group in self._groups[unit] if not any(clip.id in self._splits for clip in group)]
        held_out = sum(map(self._count, self._shares))
        # Train keeps a clip at least.
        spare = len(self._pool) - held_out - 1
        taken: Group = []
        for group in free:
            size = len(taken) + len(group)
            if had + len(taken) < wanted and had + size <= max(MOST_OF_SHARE * wanted, 1) and size <= spare:
                taken += group
        if had + len(taken) >= LEAST_OF_SHARE * wanted:
            return taken
        still_to_come = self._shares.get("dev", 0) if split == "test" else 0
        room = (sum(self._shares.values()) + MOST_EXCESS[unit] - still_to_come) * len(self._pool) - held_out
        larger = [group for group in free if len(taken) < len(group) <= min(room, spare)]
        return min(larger, key=len, default=taken)

    def _too_few(self) -> TooFewToSplit:
        wanted = " and ".join(self._shares)
        cause = f"{len(self._groups['recordings'])} recordings are too few to hold out {wanted} near their shares"
        if trained := self._count("train"):
            cause = (
                f"The model was trained on {trained} of these {len(self._pool)} clips, or on others of their "
                f"recordings, which leaves too few to hold out {wanted}"
            )
        return TooFewToSplit(
            f"{cause}. Add clips or a split column, or use all of them as train with "
            "--config.data.dev_share=0 --config.data.test_share=0"
        )


def _signers(clips: Sequence[Clip]) -> list[str]:
    return sorted({clip.signer.casefold(): clip.signer for clip in clips if clip.signer}.values())


def _groups(clips: list[Clip], overlaps: Sequence[tuple[str, str]], by_signer: bool) -> list[Group]:
    """Clips that must stay together, in the order of the SHA-256 of their groups' names."""
    recordings = {clip.id: f"video {clip.recording or clip.id}" for clip in clips}
    links = [(name, name) for name in recordings.values()]
    links += [(recordings[one], recordings[other]) for one, other in overlaps if {one, other} <= recordings.keys()]
    if by_signer:
        links += [(f"signer {clip.signer.casefold()}", recordings[clip.id]) for clip in clips if clip.signer]
    leaders = group_leaders(links)
    groups = defaultdict(list)
    for clip in clips:
        groups[leaders[recordings[clip.id]]].append(clip)
    return [groups[name] for name in sorted(groups, key=lambda name: hashlib.sha256(name.encode()).digest())]


def describe_signers(clips: Sequence[Clip], split: str) -> str:
    """A sentence that says whether the split's signers are in train."""
    training = [clip for clip in clips if clip.split == "train"]
    scored = [clip for clip in clips if clip.split == split]
    signers = _signers(scored)
    if not signers or not _signers(training):
        return f"The corpus does not say whether the {split} signers are in train."
    trained = {clip.signer.casefold() for clip in training}
    shared = sum(signer.casefold() in trained for signer in signers)
    sentence = f"Signers of {split} who are also in train: {shared} of {len(signers)}."
    if unnamed := sum(not clip.signer for clip in training + scored):
        sentence += f" There may be more, since {unnamed} of those splits' clips name no signer."
    return sentence
