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
    glosses = {}
    for split in filter(corpus.indices, SPLITS):
        members = corpus.indices(split)
        hours = sum(lengths[index] for index in members) / fps / 3600
        glosses[split] = Counter(gloss for index in members for gloss in corpus.clips[index].glosses)
        lines.append(f"{split:6}{len(members):8}{hours:8.2f}{glosses[split].total():9}")

    trained = glosses.pop("train", Counter())
    lines.append(f"Vocabulary of train: {len(trained)}")
    rare = sorted(gloss for gloss, count in trained.items() if count < RARE_BELOW)
    lines.append(_listing(f"Glosses with fewer than {RARE_BELOW} examples in train", rare))
    for split, held_out in glosses.items():
        lines.append(_listing(f"Glosses in {split} that train lacks", sorted(held_out.keys() - trained.keys())))
    clips = zip(corpus.clips, lengths, strict=True)
    short = [clip.id for clip, length in clips if steps(length) < steps_needed(clip.glosses)]
    lines.append(_listing("Clips too short for their glosses", short))
    return "\n".join(lines)


def _listing(subject: str, names: list[str]) -> str:
    return f"{subject}: {len(names)} ({name_some(names)})" if names else f"{subject}: 0"
