"""Small invented corpora."""

import av
import cv2
import numpy as np

from tsr_jax.video.encoding import encode_video

COLOURS = {"RED": (220, 30, 30), "GREEN": (30, 220, 30), "BLUE": (30, 30, 220)}
SENTENCES = ["RED GREEN", "GREEN BLUE", "BLUE RED", "GREEN RED", "RED BLUE", "BLUE GREEN"]
# Flags that make the demo config finish in seconds on `write_corpus`.
TINY = {
    "data.size": 8,
    "model.width": 16,
    "factor": 2,
    "stage1.join": 1,
    **{f"stage{n}.{name}": 1 for n in (1, 2) for name in ("shapes", "save_every")},
    **{f"stage{n}.epochs": 2 for n in (1, 2)},
}


def flags(settings):
    return [f"--config.{name}={value}" for name, value in settings.items()]


def clip_frames(sentence, seed=0, side=16):
    """Twelve frames of each gloss's colour."""
    colours = np.repeat([COLOURS.get(gloss, (128, 128, 128)) for gloss in sentence.split()], 12, axis=0)
    noise = np.random.default_rng(seed).integers(-25, 25, (len(colours), side, side, 3))
    return (colours[:, None, None] + noise).astype(np.uint8)


def write_clip(path, sentence, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_video(clip_frames(sentence, seed), 25))
    return path


def repackage(video, copy):
    """The same encoded frames in another kind of file."""
    with av.open(str(video)) as source, av.open(str(copy), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return copy


def write_frames(folder, frames, name="{}.png", first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, start=first):
        cv2.imwrite(str(folder / name.format(number)), frame[..., ::-1])
    return folder


def write_corpus(folder, splits=("train",) * 8 + ("dev", "dev", "test", "test")):
    rows = ["video,glosses,split"]
    for index, split in enumerate(splits):
        write_clip(folder / f"{index}.mp4", SENTENCES[index % 6], index)
        rows.append(f"{index}.mp4,{SENTENCES[index % 6]},{split}")
    (folder / "manifest.csv").write_text("\n".join(rows) + "\n")
    return folder / "manifest.csv"
