"""What `prepare` tells of a corpus."""

from collections import Counter
from collections.abc import Callable, Sequence

from tsr_jax.corpora.clips import SPLITS, Corpus
from tsr_jax.ctc.align import steps_needed
from tsr_jax.errors import name_some

RARE_BELOW = 3


def summarise(corpus: Corpus, lengths: Sequence[int], fps: float, steps: Callable[[int], int]) -> str:
    """`lengths` are the clips' frame counts, and `steps` gives the base model's output steps for a count."""
    lines = [f"{'split':6}{'clips':>8}{'hours':>8}{'glosses':>9}"]
    for split in filter(corpus.indices, SPLITS):
        members = corpus.indices(split)
        hours = sum(lengths[n] for n in members) / fps / 3600
        glosses = sum(len(corpus.clips[n].glosses) for n in members)
        lines.append(f"{split:6}{len(members):8}{hours:8.2f}{glosses:9}")

    def listing(subject: str, names: list[str]) -> str:
        return f"{subject}: {len(names)}" + f" ({name_some(names)})" * bool(names)

    counts = Counter(gloss for index in corpus.indices("train") for gloss in corpus.clips[index].glosses)
    lines.append(f"Vocabulary of train: {len(counts)}")
    rare = sorted(gloss for gloss, count in counts.items() if count < RARE_BELOW)
    lines.append(listing(f"Glosses with fewer than {RARE_BELOW} examples in train", rare))
    for split in filter(corpus.indices, SPLITS[1:]):
        unseen = {gloss for index in corpus.indices(split) for gloss in corpus.clips[index].glosses} - counts.keys()
        lines.append(listing(f"Glosses in {split} that train lacks", sorted(unseen)))
    short = [
        clip.id
        for clip, length in zip(corpus.clips, lengths, strict=True)
        if steps(length) < steps_needed(clip.glosses)
    ]
    return "\n".join([*lines, listing("Clips too short for their glosses", short)])
