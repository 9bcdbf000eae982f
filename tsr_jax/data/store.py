"""The prepared corpus: a TFDS ArrayRecord dataset with one record a clip and one JPEG a frame.

It holds no labels or splits, so editing those never costs another pass over the videos.
"""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tensorflow_datasets as tfds

from tsr_jax.corpora.clips import Clip
from tsr_jax.corpora.history import Footage
from tsr_jax.data.plan import ClipPlan
from tsr_jax.data.sharing import exclusive, mirror
from tsr_jax.digest import digest_of
from tsr_jax.errors import InputError, raise_faults
from tsr_jax.files import is_remote, local_dir, read_json, read_versioned, write_atomically
from tsr_jax.parallel import read_ahead
from tsr_jax.progress import log, progress_bar
from tsr_jax.video.frames import LazyFrame, read_frames, read_stretches
from tsr_jax.video.framing import same_shape
from tsr_jax.video.motion import motion_grid, motion_of
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.thumbnails import shrink, thumbnail_side

FORMAT = 1
CLIPS_PER_SHARD = 128
# About 45 dB, and four times faster to decode than PNG.
JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
# By the divisor of the size.
DECODING_FLAGS = {1: cv2.IMREAD_COLOR_RGB, 2: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_2}

# TFDS would otherwise look for its public bucket.
tfds.core.utils.gcs_utils._is_gcs_disabled = True


class Store:
    """A whole store. Clips are numbered as in the corpus it was prepared from."""

    def __init__(self, folder: Path, records: Sequence[int], preprocessing: Preprocessing, workers: int):
        self.folder = folder
        self.preprocessing = preprocessing
        self._records = records
        self.workers = workers
        motion = read_versioned(folder / "index.json", FORMAT)["motion"]
        self.motion = [np.array(motion[record]) for record in records]  # a value for each frame of each clip
        self.lengths = np.array([*map(len, self.motion)])
        self._source = tfds.builder_from_directory(folder).as_data_source("clips")

    def pictures(self, clip: int, positions: Sequence[int], plan: ClipPlan | None = None) -> Iterator[np.ndarray]:
        """The (size, size, 3) uint8 RGB frames at `positions`: their centres, or augmented as the plan says."""
        return self._crops(clip, positions, plan, divisor=1)

    def thumbnails(self, clip: int, positions: Sequence[int], plan: ClipPlan | None = None) -> Iterator[np.ndarray]:
        """Those of the same `pictures`. A JPEG decodes faster at half its size, where that leaves enough."""
        side = thumbnail_side(self.preprocessing.size)
        divisor = 2 if self.preprocessing.size >= 3 * side else 1
        return (shrink(picture, side) for picture in self._crops(clip, positions, plan, divisor))

    def _crops(self, clip: int, positions: Sequence[int], plan: ClipPlan | None, divisor: int) -> Iterator[np.ndarray]:
        size = self.preprocessing.size // divisor
        centred = self.preprocessing.margin // 2
        top, left = np.floor_divide(plan.corner if plan else (centred, centred), divisor).tolist()
        for square in self._squares(clip, positions, DECODING_FLAGS[divisor]):
            if plan and plan.distortion:
                picture = plan.distortion.apply(square, (top, left), size)
            else:
                picture = square[top : top + size, left : left + size]
            yield cv2.flip(picture, 1) if plan and plan.flip else picture

    def _squares(self, clip: int, positions: Sequence[int], flags: int) -> Iterator[np.ndarray]:
        """Decodes only the frames at `positions`."""
        try:
            encoded = self._source[self._records[clip]]["frames"]
        except (RuntimeError, IndexError) as error:
            raise InputError(f"{self.folder}: the store is damaged ({error}). Delete it to prepare it again") from error
        for position in positions:
            yield np.asarray(cv2.imdecode(np.frombuffer(encoded[position], np.uint8), flags))


def count_other_shapes(footage: Sequence[Footage], preprocessing: Preprocessing) -> int:
    """How many clips are brought to the preprocessing's framing."""
    framing = preprocessing.framing
    return sum(not same_shape(framing.aspect, item.aspect) for item in footage) if framing else 0


def prepare_store(
    clips: Sequence[Clip], footage: Sequence[Footage], preprocessing: Preprocessing, data_dir: Path, workers: int
) -> Store:
    """Opens the store of this content and preprocessing, after writing whatever is missing of it."""
    if not count_other_shapes(footage, preprocessing):
        # The framing changes no frame then, so it must not change the store's name.
        preprocessing = replace(preprocessing, framing=None)
    # In order of content, so that reordering or renaming clips finds the same store.
    order = sorted(range(len(clips)), key=lambda n: (footage[n].video, clips[n].source.start, footage[n].digest))
    name = f"store-{digest_of(([footage[index].digest for index in order], preprocessing, FORMAT))}"
    if any(item.is_irregular for item in footage):
        # The first release stored wrong frames of such videos under the plain name.
        name += "-2"
    folder = local_dir(data_dir) / name

    def prepare() -> None:
        if not (folder / "index.json").exists():
            seconds = [footage[index].seconds for index in order]
            _write([clips[index] for index in order], seconds, preprocessing, folder, workers)

    if is_remote(data_dir):
        with exclusive(folder):
            mirror(data_dir / name, folder, prepare)
    elif not (folder / "index.json").exists():
        with exclusive(folder):
            prepare()
    return Store(folder, np.argsort(order).tolist(), preprocessing, workers)


def _jpeg(square: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(square, cv2.COLOR_RGB2BGR), JPEG_OPTIONS)[1].tobytes()


def _encode(clips: list[Clip], preprocessing: Preprocessing) -> Iterator[tuple[list[bytes], list[int]] | InputError]:
    """The frames and motion of each of one video's clips. A fault is that of every clip from there on."""

    def keep(_: int, frame: LazyFrame) -> tuple[bytes, np.ndarray]:
        square = frame()
        return _jpeg(square), motion_grid(preprocessing.crop(square))

    done = 0
    try:
        for frames in read_stretches([clip.source for clip in clips], preprocessing, keep):
            done += 1
            yield [jpeg for jpeg, _ in frames], motion_of([small for _, small in frames]).tolist()
    except InputError as error:
        yield from (InputError(f"{clip.origin}: {error}") for clip in clips[done:])


def _check_free_disk(clips: list[Clip], seconds: float, preprocessing: Preprocessing, folder: Path) -> None:
    sizes = []
    # Reframing would look through each whole video.
    preprocessing = replace(preprocessing, framing=None)
    for clip in clips[:: len(clips) // 8 + 1]:
        # A fault is reported with all others, once the clip's turn comes.
        with contextlib.suppress(InputError):
            sizes.append(len(_jpeg(next(read_frames(replace(clip.source, start=0.0), preprocessing))())))
    needed = 1.1 * np.mean(sizes or [0]) * seconds * preprocessing.fps
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{folder}: preparing needs about {needed / 1e6:,.1f} MB, but {free / 1e6:,.1f} MB are free. "
            "Free some space, or choose another disk with --config.data.dir=DIR"
        )


def _open_writer(folder: Path, written: int) -> Any:
    """A writer that appends to the first `written` clips, which fill whole shards."""
    info = tfds.core.DatasetInfo(
        builder=tfds.core.DatasetIdentity("frames", tfds.core.Version(f"{FORMAT}.0.0"), str(folder), __name__),
        features=tfds.features.FeaturesDict({"frames": tfds.features.Sequence(np.bytes_)}),
    )
    info.set_file_format("array_record")
    shards = [min(CLIPS_PER_SHARD, written - start) for start in range(0, written, CLIPS_PER_SHARD)]
    template = tfds.core.ShardedFileTemplate(
        folder, "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}", "frames", "clips", "array_record"
    )
    info.set_splits(tfds.core.SplitDict([tfds.core.SplitInfo("clips", shards, 0, template)]))
    # TFDS does not write its record of the shards atomically, so ours is the one that counts.
    (folder / "dataset_info.json").unlink(missing_ok=True)
    return tfds.core.SequentialWriter(info, CLIPS_PER_SHARD, overwrite=False, file_format="array_record")


def _write(clips: list[Clip], seconds: list[float], preprocessing: Preprocessing, folder: Path, workers: int) -> None:
    """Continues from the last whole shard. `index.json` appears last, and marks the store as whole."""
    folder.mkdir(exist_ok=True)
    progress = folder / "progress.json"
    motion = read_json(progress)["motion"] if progress.exists() else []
    done = len(motion)
    log.info(f"Preparing {len(clips) - done} of {len(clips)} clips in {folder}")
    _check_free_disk(clips[done:], sum(seconds[done:]), preprocessing, folder)

    writer = _open_writer(folder, done)
    faults = []
    videos = itertools.groupby(clips[done:], key=lambda clip: clip.source.path)
    streams = (_encode(list(group), preprocessing) for _, group in videos)
    results = itertools.chain.from_iterable(read_ahead(streams, workers, sip=2, head_start=16))
    encoded = iter(progress_bar(results, "Preparing", "clip", total=len(clips), initial=done))

    def shard() -> Iterator[dict[str, list[bytes]]]:
        for clip in itertools.islice(encoded, CLIPS_PER_SHARD):
            if isinstance(clip, InputError):
                faults.append(str(clip))
            elif not faults:
                frames, clip_motion = clip
                motion.append(clip_motion)
                yield {"frames": frames}

    try:
        for start in range(done, len(clips), CLIPS_PER_SHARD):
            writer.add_examples({"clips": shard()})
            if start + CLIPS_PER_SHARD < len(clips) and not faults:
                write_atomically(progress, json.dumps({"motion": motion}))
        writer.close_all()
    except RuntimeError as error:  # ArrayRecord's word for any failed write.
        raise InputError(f"{folder}: could not be written ({error}). Once that is mended, run this again") from error
    if faults:
        # Mending the clips changes the store's key, so nothing would ever use this one.
        shutil.rmtree(folder)
        raise_faults("The corpus", faults)
    index = {"format": FORMAT, "preprocessing": vars(preprocessing), "motion": motion}
    write_atomically(folder / "index.json", json.dumps(index))
    progress.unlink(missing_ok=True)
