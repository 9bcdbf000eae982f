"""Checks on real recordings, with a model trained by boston104.py. Needs the ffmpeg command.

    python -m benchmarks.recordings MODEL MANIFEST WORDS [CHECK ...]

WORDS is a folder with the word boundaries, *_words.csv, whose `video` is the number in a clip's file name.
"""

import argparse
import csv
import itertools
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np

import tsr_jax
from benchmarks.real_size import measure
from tsr_jax.corpora.clips import Clip
from tsr_jax.corpora.manifest import read_manifest
from tsr_jax.scoring.metrics import edits_by_clip, word_errors
from tsr_jax.video.encoding import encode_video
from tsr_jax.video.source import Source

FPS = 30
ENCODINGS = {
    "as they are, encoded again": ("mp4", "null"),
    "at 60 fps": ("mp4", "fps=60"),
    "at 720 px": ("mp4", "scale=-2:720"),
    "as WebM": ("webm", "null"),
    "padded to 16:9 and cropped back": ("mp4", "pad=ceil(ih*8/9)*2:ih:40:0:white"),
    "sideways, with rotation metadata": ("mov", "transpose=clock"),
}


def _frames(clip: Clip) -> list[np.ndarray]:
    with av.open(str(clip.source.path)) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def _joined(clips: Sequence[Clip], rest: float) -> Iterator[np.ndarray]:
    """At rest, the signer holds the last pose under a camera's noise."""
    noise = np.random.default_rng(0).normal(0, 2, (7, *_frames(clips[0])[0].shape))
    for clip in clips:
        yield from (frames := _frames(clip))
        held = np.clip(frames[-1] + noise, 0, 255).astype(np.uint8)
        yield from itertools.islice(itertools.cycle(held), round(rest * FPS))


def _wer(references: Sequence[Sequence[str]], hypotheses: Sequence[Sequence[str]]) -> float:
    return word_errors(edits_by_clip(dict(enumerate(references)), dict(enumerate(hypotheses)), "plain"))["wer"]


class Checks:
    def __init__(self, model: Path, clips: list[Clip], words: Path, folder: Path):
        self.model = model
        self.clips = clips
        self.words = words
        self.folder = folder
        self.recognizer = tsr_jax.load(model)
        self.own = self.recognizer.model.own
        self.alone = self.glosses([clip.source for clip in clips])

    def glosses(self, sources: list[Source]) -> list[list[str]]:
        return [[gloss.gloss for gloss in result.glosses] for result in self.recognizer.predict_all(sources, self.own)]

    def encodings(self) -> None:
        height, width, _ = _frames(self.clips[0])[0].shape
        for (name, (suffix, filters)), lossless in itertools.product(ENCODINGS.items(), (True, False)):
            quality = ["-crf", "0" if lossless else "12"]
            if suffix == "webm":
                quality += ["-b:v", "0", "-cpu-used", "5", "-lossless", str(int(lossless))]
            files = [self.folder / f"{n}.{suffix}" for n in range(len(self.clips))]
            for clip, file in zip(self.clips, files, strict=True):
                ffmpeg = ["ffmpeg", "-v", "error", "-y", "-i"]
                plain = self.folder / f"plain.{suffix}"
                subprocess.run([*ffmpeg, clip.source.path, "-vf", filters, *quality, plain], check=True)
                turned = ["-metadata:s:v", "rotate=90"] if suffix == "mov" else []
                subprocess.run([*ffmpeg, plain, "-c", "copy", *turned, file], check=True)
            crop = (40, 0, width, height) if "pad" in filters else None
            found = self.glosses([Source(file, crop=crop) for file in files])
            same = sum(first == second for first, second in zip(found, self.alone, strict=True))
            wer = _wer([clip.glosses for clip in self.clips], found)
            how = "lossless" if lossless else "CRF 12"
            print(f"Clips {name}, {how}: {same} of {len(files)} give the same glosses; WER {wer:.1f}")

    def joined(self) -> None:
        truth = [clip.glosses for clip in self.clips]
        print(f"Clips alone: WER {_wer(truth, self.alone):.1f}")
        for rest in (0, 5):
            (video := self.folder / "joined.mp4").write_bytes(encode_video(_joined(self.clips, rest), FPS))
            glosses = self.recognizer.predict(video)
            ends = np.cumsum([len(_frames(clip)) / FPS + rest for clip in self.clips])
            resting = sum(any(end - rest + 0.5 < gloss.start < end - 0.5 for end in ends) for gloss in glosses)
            wer = _wer([[*itertools.chain(*truth)]], [[gloss.gloss for gloss in glosses]])
            print(f"Joined with {rest} s of rest: WER {wer:.1f}; {resting} glosses within rests")

    def memory(self) -> None:
        minute = self.folder / "minute.mp4"
        minute.write_bytes(encode_video(itertools.islice(_joined(self.clips, 0), 60 * FPS), FPS))
        for minutes in (6, 6, 60):
            loop = ["-stream_loop", str(minutes - 1), "-i", minute, "-c", "copy", self.folder / "long.mp4"]
            subprocess.run(["ffmpeg", "-v", "error", "-y", *loop], check=True)
            (self.folder / "long.srt").unlink(missing_ok=True)
            flags = [f"--model={self.model.resolve()}", "--format=srt", "--out=long.srt"]
            print(f"{minutes} minutes: {measure(self.folder, 'predict', *flags, 'long.mp4')}")

    def timing(self) -> None:
        spans: dict[int, list[tuple[float, float]]] = {}
        for file in self.words.glob("*_words.csv"):
            for row in csv.DictReader(file.read_text().splitlines()):
                spans.setdefault(int(row["video"]), []).append((int(row["startframe"]), int(row["endframe"]) + 1))
        known = [clip for clip in self.clips if set(clip.glosses) <= set(self.recognizer.model.vocabulary)]
        aligned = self.recognizer.align_all([(clip.source, clip.glosses) for clip in known], self.own)
        found = np.array([gloss[1:3] for result in aligned for gloss in result.glosses])
        truth = np.concatenate([sorted(spans[int(clip.source.path.stem)]) for clip in known]) / FPS
        for name, errors in zip(("Starts", "Ends"), (1000 * (found - truth)).T, strict=True):
            print(f"{name}: {np.mean(abs(errors)):.0f} ms off on average; {errors.mean():.0f} ms late on average")
        inside = (truth[:, 0] <= found.mean(axis=1)) & (found.mean(axis=1) <= truth[:, 1])
        print(
            f"{inside.mean():.0%} of {len(found)} glosses in {len(known)} clips have their middle within the true sign"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "manifest", "words"):
        parser.add_argument(name, type=Path)
    parser.add_argument("checks", nargs="*", default=["encodings", "joined", "memory", "timing"])
    parser.add_argument("--split", default="test")
    flags = parser.parse_args()
    clips = [clip for clip in read_manifest(flags.manifest, FPS).clips if clip.split == flags.split]
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(flags.model, clips, flags.words, Path(folder))
        for name in flags.checks:
            getattr(checks, name)()


if __name__ == "__main__":
    main()
