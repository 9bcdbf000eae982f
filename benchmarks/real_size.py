"""Checks that are too slow for the tests. All frames are invented.

    python -m benchmarks.real_size prepare        a store of over 2 GB, and one of a tenth the clips
    python -m benchmarks.real_size commands       the other commands, on small inputs and on ten times as much
    python -m benchmarks.real_size paper          phoenix.py and csl.py with the full-size MSTNet, on a few clips
    python -m benchmarks.real_size readers DIR    the PHOENIX readers on whole releases

DIR holds phoenix2014/ and phoenix2014t/, each with the release's *.corpus.csv files and a frames.tsv with the
columns id, split and frames.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.invented import pictures, write_phoenix, write_small_phoenix
from tsr_jax.corpora.clips import SPLITS
from tsr_jax.corpora.releases.phoenix import read_phoenix2014, read_phoenix2014t
from tsr_jax.video.encoding import encode_video
from tsr_jax.video.frame_folder import list_frames


def measure(folder: Path, *arguments: str) -> str:
    """Runs the command line in `folder`, and gives its time and peak memory."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "tsr_jax.main", *arguments], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tsr {' '.join(arguments)} failed")
    return f"{time.perf_counter() - started:.1f} s, peak memory {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def prepare(folder: Path) -> None:
    for clips in (60, 600):
        sizes = {"train": clips - 2, "dev": 1, "test": 1}
        root = write_small_phoenix(folder / str(clips), read_phoenix2014, sizes, length=140)
        cost = measure(root.parent, "prepare", "--config=phoenix", f"--config.data.source={root}")
        stored = sum(file.stat().st_size for file in root.parent.glob("runs/prepared/store-*/*"))
        print(f"{clips} clips of 140 frames: a store of {stored / 1e9:.2f} GB in {cost}")


def commands(folder: Path) -> None:
    measure(folder, "--config=demo", "--config.stage1.epochs=16", "--config.stage2.epochs=4")
    corpus = folder / "runs/prepared/synthetic"
    rows = [line.split(",") for line in (corpus / "manifest.csv").read_text().splitlines()[1:]]
    for run, clips in enumerate((12, 12, 120)):
        manifest = corpus / f"{clips}.csv"
        manifest.write_text("\n".join(["video,glosses,split", *(f"{a},{b},test" for a, b, _ in rows[-clips:])]))
        videos = [str(corpus / row[0]) for row in rows[-clips:]]
        (folder / "words.txt").write_text("".join(f"{n} {rows[n % 360][1] * 3}\n" for n in range(50 * clips)))
        scored = ["--config=demo", f"--config.data.source={manifest}", f"--workdir=scores{run}"]
        for name, *flags in (
            ("predict", *videos),
            ("align", str(manifest)),
            ("quantize", f"--out=int8-{run}", *videos),
            ("evaluate", *scored),
            ("cost", f"--frames={5 * clips}"),
        ):
            cost = measure(folder, name, "--model=runs/demo", *flags)
            # The first round only fills the cache of compiled programs.
            if run > 0:
                print(f"{name}, {clips} clips: {cost}")
        print(f"score, {50 * clips} sentences: {measure(folder, 'score', '--ref=words.txt', '--hyp=words.txt')}")


def paper(folder: Path) -> None:
    phoenix = write_small_phoenix(folder, read_phoenix2014, {"train": 2, "dev": 1, "test": 1}, length=299)
    (folder / "csl/color/000000").mkdir(parents=True)
    (folder / "csl/corpus.txt").write_text("000000 天气好\n", encoding="utf-8")
    for signer in (1, 2, 41):
        video = encode_video(pictures(53, 720, 1280, signer), 30)
        (folder / f"csl/color/000000/P{signer:02}_s1_00_0_color.avi").write_bytes(video)
    for name, root in (("phoenix", phoenix), ("csl", folder / "csl")):
        flags = [f"--config.data.source={root}", "--config.stage1.epochs=1", "--config.stage2.epochs=1"]
        print(f"{name}.py: {measure(folder, f'--config={name}', *flags)}")


def readers(folder: Path, annotations: Path) -> None:
    for release in (read_phoenix2014, read_phoenix2014t):
        source = annotations / release.protocol
        tables = {split: (source / release.annotations.format(split)).read_text(encoding="utf-8") for split in SPLITS}
        rows = csv.DictReader((source / "frames.tsv").read_text().splitlines(), delimiter="\t")
        lengths = {(row["split"], row["id"]): int(row["frames"]) for row in rows}
        corpus = release(write_phoenix(folder / release.protocol, release, tables, lengths))
        found = {(clip.split, clip.id): len(list_frames(clip.source)) for clip in corpus.clips}
        if found != lengths:
            sys.exit(f"{release.name}: the frame counts differ from frames.tsv")
        for split in SPLITS:
            counts = [count for (within, _), count in found.items() if within == split]
            print(f"{release.name} {split}: {len(counts)} clips, {sum(counts)} frames, {min(counts)} to {max(counts)}")
        print(f"{release.name}: {len(corpus.vocabulary())} glosses in train")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    checks = parser.add_subparsers(required=True)
    for check in (prepare, commands, paper, readers):
        checks.add_parser(check.__name__).set_defaults(check=check)
    checks.choices["readers"].add_argument("annotations", type=Path)
    flags = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        flags.pop("check")(Path(folder), **flags)


if __name__ == "__main__":
    main()
