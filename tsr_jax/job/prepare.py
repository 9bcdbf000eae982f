"""From a config to a checked corpus and its store."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ml_collections import ConfigDict

from tsr_jax.corpora.clips import SPLITS, Corpus
from tsr_jax.corpora.history import Footage, History
from tsr_jax.corpora.manifest import Layout
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.corpora.readers import READERS, read_corpus
from tsr_jax.corpora.splits import split_corpus
from tsr_jax.corpora.survey import survey
from tsr_jax.corpora.synthetic import draw_corpus
from tsr_jax.data.store import Store, count_other_shapes, prepare_store
from tsr_jax.errors import InputError, name_some
from tsr_jax.files import as_path, local_dir, resolved
from tsr_jax.progress import log
from tsr_jax.video.framing import Framing
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.reframing import measure_framing


@dataclass(frozen=True)
class CheckedCorpus:
    corpus: Corpus
    footage: list[Footage]
    preprocessing: Preprocessing

    def fingerprint(self) -> dict[str, dict[str, str]]:
        """For each clip, all that results depend on."""
        return {
            clip.id: {"split": clip.split, "glosses": " ".join(clip.glosses), "video": footage.digest}
            for clip, footage in zip(self.corpus.clips, self.footage, strict=True)
        }

    def longest_training_clip(self) -> int:
        """In frames."""
        seconds = max(self.footage[index].seconds for index in self.corpus.indices("train"))
        return math.ceil(seconds * self.preprocessing.fps)

    def added_to(self, history: History) -> History:
        return history.with_corpus([clip.split for clip in self.corpus.clips], self.footage)

    def leaks(self, history: History) -> list[str]:
        """The ids of the dev and test clips that a model was trained on, in whole or in part."""
        earlier = zip(self.corpus.clips, history.splits_of(self.footage), strict=True)
        return [clip.id for clip, split in earlier if split == "train" and clip.split != "train"]

    def refuse_leaks(self, history: History, model: str) -> None:
        if names := self.leaks(history):
            raise InputError(
                f"The model in {model} was trained on {len(names)} of the dev and test clips, so their scores would be "
                f"too good: {name_some(names)}. Put them in train with a split column"
            )

    def store(self, data: ConfigDict) -> Store:
        return prepare_store(self.corpus.clips, self.footage, self.preprocessing, as_path(data.dir), data.workers)


def check_corpus(
    data: ConfigDict, workdir: Path, preprocessing: Preprocessing | None, history: History, recorded: Mapping[str, str]
) -> CheckedCorpus:
    """Reads, checks and splits the corpus.

    A trained model's `preprocessing` takes the place of the config's. Clips that are given no split keep the one that
    a run has `recorded`, or else that of the model's `history`.
    """
    data_dir = local_dir(as_path(data.dir))
    corpus = _read(data, data_dir)
    for flag, folder in (("--config.data.dir", data_dir), ("--workdir", workdir)):
        if corpus.release and resolved(folder).is_relative_to(corpus.release.resolve()):
            raise InputError(f"{folder} lies inside the corpus, which is never written to. Choose another with {flag}")
    footage = survey(corpus, data_dir, data.max_seconds, data.workers)
    if not footage:
        raise InputError(f"{data.source}: lists no clips")

    # In order of id, so that sorting a manifest's rows changes nothing.
    order = sorted(range(len(footage)), key=lambda index: corpus.clips[index].id)
    corpus = replace(corpus, clips=[corpus.clips[index] for index in order])
    footage = [footage[index] for index in order]
    corpus = split_corpus(corpus, footage, data.dev_share, data.test_share, history, recorded)
    if preprocessing is None:
        fps = data.fps or min(statistics.median_low(item.fps for item in footage), data.max_fps)
        preprocessing = Preprocessing(data.size, data.margin, data.fit, data.interpolation, fps)
        if data.reframe:
            preprocessing = replace(preprocessing, framing=_training_framing(corpus, footage, fps, data.workers))
    elif not data.reframe:
        preprocessing = replace(preprocessing, framing=None)

    checked = CheckedCorpus(corpus, footage, preprocessing)
    _log_corpus(checked, data.folder_fps)
    if recorded and not corpus.release:
        _warn_of_leaks(checked)
    return checked


def _read(data: ConfigDict, data_dir: Path) -> Corpus:
    if data.source:
        layout = Layout(data.columns, data.gloss_separator)
        options = ReadOptions(data.reader, data.folder_fps, layout, data.gloss_tiers, data.sentence_tier, data.pause)
        return read_corpus(Path(data.source), options)
    if data.reader == "synthetic":
        return draw_corpus(data_dir)
    raise InputError(
        f"This config needs a corpus. {READERS[data.reader].how_to_get}.\n"
        "To try tsr_jax without one, run: tsr --config=demo"
    )


def _log_corpus(checked: CheckedCorpus, folder_fps: float) -> None:
    corpus = checked.corpus
    preprocessing = checked.preprocessing
    sizes = ", ".join(f"{len(corpus.indices(split))} {split}" for split in SPLITS)
    minutes = sum(item.seconds for item in checked.footage) / 60
    log.info(
        f"{'Synthetic corpus' if corpus.synthetic else 'Corpus'}: {sizes} clips; {len(corpus.vocabulary())} glosses "
        f"in train; {minutes:.1f} minutes, read at {preprocessing.fps:.4g} fps"
    )
    others = count_other_shapes(checked.footage, preprocessing)
    if preprocessing.framing and others:
        log.info(
            f"{others} of the {len(corpus.clips)} clips have another shape than {preprocessing.framing.aspect:.2f}:1, "
            "the commonest in training. Each is cut or padded to it, keeping all that moves (data.reframe)."
        )
    if not corpus.release and any(clip.source.path.is_dir() for clip in corpus.clips):
        log.info(f"Folders of frames are taken to be at {folder_fps:g} fps (data.folder_fps).")


def _warn_of_leaks(checked: CheckedCorpus) -> None:
    if leaks := checked.leaks(checked.added_to(History())):
        log.warning(
            f"This run's splits hold out {name_some(leaks)}, which overlap training clips, so its scores are too good. "
            "A new work directory gets splits without that."
        )


def _training_framing(corpus: Corpus, footage: list[Footage], fps: float, workers: int) -> Framing | None:
    # In order of content, which mixes signers, and which renaming clips does not change.
    training = sorted(corpus.indices("train"), key=lambda index: footage[index].digest)
    if not training:
        return None
    return measure_framing([(corpus.clips[index].source, footage[index].aspect) for index in training], fps, workers)
