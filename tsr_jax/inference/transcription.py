"""The one path from frames to glosses: pick, extract, cut into windows, rebuild, read, decode and time."""

import math
import unicodedata
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.ctc.align import label_spans, steps_needed
from tsr_jax.ctc.decode import decode
from tsr_jax.errors import InputError, name_some
from tsr_jax.inference.compiled import CompiledModel, Picked, Reading
from tsr_jax.inference.extraction import Extraction
from tsr_jax.inference.rest import MoveFinder
from tsr_jax.inference.timing import stitch, widen
from tsr_jax.inference.transcript import Gloss, Transcript
from tsr_jax.inference.windows import AtRests, Cutter, WholeClip, Window
from tsr_jax.limits import MAX_SENTENCE_FRAMES
from tsr_jax.methods import Method
from tsr_jax.saved.model import SavedModel
from tsr_jax.video.pickers import Kept
from tsr_jax.video.thumbnails import shrink, thumbnail_side

# A window's length, in longest training clips.
WINDOW_SENTENCES = 1.5
# A window holds at least this many kept frames.
LEAST_KEPT_FRAMES = 16


class ClipInfo(NamedTuple):
    name: str  # for messages and transcripts
    first_frame: int = 0  # where the clip starts on its video's clock
    known_glosses: Sequence[str] | None = None  # these are timed, in place of those that the model would choose


class LongSigning(InputError):
    """Signing outlasts one window, and the model knows only single sentences."""


class Transcription:
    """One clip on its way from frames to glosses. Call `feed` with each frame, then `end`, then `finish`.

    It serves several `methods` at once, if they keep the same frames. With `whole`, the clip is read as one sentence.
    Otherwise rests give no glosses, long signing is read in windows, and memory does not grow with the clip.
    """

    def __init__(
        self,
        model: SavedModel,
        compiled: CompiledModel,
        extraction: Extraction,
        clip: ClipInfo,
        methods: Sequence[Method],
        *,
        whole: bool,
    ):
        self.length = 0  # the frames fed so far
        self.rests: list[tuple[float, float]] = []  # the stretches that gave no glosses, in seconds
        self.last_picked: Picked | None = None  # of the latest window
        self._model = model
        self._compiled = compiled
        self._extraction = extraction
        self._clip = clip
        self._picker = methods[0].picker()
        self._cutter: Cutter = WholeClip() if whole else _cutter_at_rests(model, methods[0].factor)
        self._unread: deque[Window] = deque()  # these wait for their features
        self._read_up_to = 0
        self._sees_thumbnails = any(method.kind.sees_thumbnails for method in methods)
        self._thumbnails: dict[int, np.ndarray] = {}  # by position
        self._glosses: dict[Method, list[Gloss]] = {method: [] for method in methods}

    def feed(self, picture: np.ndarray | None, thumbnail: np.ndarray | None = None) -> None:
        """Takes the next frame as (side, side, 3) uint8.

        A frame that the picker does not need may come as just its thumbnail, or as nothing if no method sees those.
        """
        if self.length and self._cutter.is_due(self.length):
            self._cut(is_last=False)
        if picture is not None and self._picker.needs(self.length):
            self._keep(self._picker.offer(self.length, picture))
        if self._sees_thumbnails:
            self._keep_thumbnail(picture, thumbnail)
        self.length += 1
        while self._unread and self._unread[0].features[-1].has_arrived:
            self._read(self._unread.popleft())

    def end(self) -> None:
        """Says that there are no more frames. It does not wait, so the next clip can fill the extractor's chunk."""
        self._cut(is_last=True)

    @property
    def has_features(self) -> bool:
        """Whether `finish` would not have to wait for the extractor."""
        return not self._unread or self._unread[-1].features[-1].has_arrived

    def finish(self) -> None:
        while self._unread:
            self._read(self._unread.popleft())
        self._rest_until(self.length)

    def transcript(self, method: Method) -> Transcript:
        return Transcript(self._clip.name, self._glosses[method], self._seconds(0), self._seconds(self.length))

    def _keep(self, frames: Iterable[Kept]) -> None:
        for kept in frames:
            self._cutter.see(kept, self._extraction.add(kept.picture))

    def _keep_thumbnail(self, picture: np.ndarray | None, thumbnail: np.ndarray | None) -> None:
        if thumbnail is None:
            assert picture is not None
            thumbnail = shrink(picture, thumbnail_side(self._model.preprocessing.size))
        self._thumbnails[self.length] = thumbnail

    def _cut(self, is_last: bool) -> None:
        self._keep(self._picker.settle())
        for window in self._cutter.cut(self.length, is_last):
            if window.cuts_signing and self._model.join == 1:
                raise self._long_signing(window)
            if self._sees_thumbnails:
                thumbnails = [self._thumbnails[position] for position in range(window.start, window.stop)]
                window = window._replace(thumbnails=np.array(thumbnails))
            self._unread.append(window)
        earliest = self._cutter.earliest_start()
        self._thumbnails = {position: each for position, each in self._thumbnails.items() if position >= earliest}

    def _read(self, window: Window) -> None:
        features = self._extraction.collect(window.features)
        picked = Picked(features, window.positions, window.stop - window.start, window.thumbnails)
        for method, glosses in self._glosses.items():
            reading = self._compiled.read(picked, method)
            found = self._time(self._labels(reading), reading, window)
            stitch(glosses, found, self._seconds(window.start), self._seconds(self._read_up_to))
        self._rest_until(window.start)
        self._read_up_to = window.stop
        self.last_picked = picked

    def _rest_until(self, frame: int) -> None:
        if self._read_up_to < frame:
            self.rests.append((self._seconds(self._read_up_to), self._seconds(frame)))

    def _labels(self, reading: Reading) -> Sequence[int]:
        if self._clip.known_glosses is None:
            return decode(reading.decoded, self._model.beam_width)
        return self._known_labels(self._clip.known_glosses, steps=len(reading.decoded))

    def _known_labels(self, glosses: Sequence[str], steps: int) -> list[int]:
        exact = self._model.class_by_gloss()
        # Text output writes a space inside a gloss as an underscore.
        classes = {gloss.replace(" ", "_"): label for gloss, label in exact.items()} | exact
        glosses = [unicodedata.normalize("NFC", gloss) for gloss in glosses]
        where = self._clip.name
        if self._clip.first_frame:
            where += f" from {self._seconds(0):g} s"
        if unknown := sorted(set(glosses) - classes.keys()):
            raise InputError(f"{where}: the model does not know {name_some(unknown)}")
        if not 0 < steps_needed(glosses) <= steps:
            seconds = self.length / self._model.preprocessing.fps
            raise InputError(f"{where}: {seconds:.2f} s hold 1 to {steps} glosses, less one for each repeat")
        return [classes[gloss] for gloss in glosses]

    def _time(self, labels: Sequence[int], reading: Reading, window: Window) -> list[Gloss]:
        """The labels as glosses, with times from the local head and confidences from the decoded one."""
        fps = self._model.preprocessing.fps
        temporal = self._compiled.base_model.temporal
        length = window.stop - window.start
        steps = np.reshape(label_spans(reading.local, labels), (-1, 2))
        frames = np.minimum(temporal.offset + steps * temporal.stride, [length - 1, length])
        times = np.round(self._seconds(window.start) + widen(frames / fps, length / fps), 3).tolist()
        emissions = label_spans(reading.decoded, labels)
        glosses = []
        for label, (start, end), (first_step, stop_step) in zip(labels, times, emissions, strict=True):
            confidence = math.exp(reading.decoded[first_step:stop_step, label].max())
            glosses.append(Gloss(self._model.vocabulary[label - 1], start, end, round(confidence, 4)))
        return glosses

    def _seconds(self, frame: int) -> float:
        """The time of one of the clip's frames, on its video's clock."""
        return (self._clip.first_frame + frame) / self._model.preprocessing.fps

    def _long_signing(self, window: Window) -> LongSigning:
        start = self._seconds(window.start)
        seconds = self._seconds(window.stop) - start
        return LongSigning(
            f"{self._clip.name}: from {start:.1f} s, the signing goes on for over {seconds:.1f} s without a rest. This "
            "model was trained on single sentences, and misreads several in a row. Either cut the video into "
            "sentences, or fine-tune the model on joined ones, with --config.init=MODEL --config.stage1.join=2"
        )


def _cutter_at_rests(model: SavedModel, factor: int) -> AtRests:
    longest = max(math.ceil(WINDOW_SENTENCES * model.sentence_frames), LEAST_KEPT_FRAMES * factor)
    fps = model.preprocessing.fps
    return AtRests(min(longest, MAX_SENTENCE_FRAMES), fps, MoveFinder(model.preprocessing.size, fps, model.move_levels))
