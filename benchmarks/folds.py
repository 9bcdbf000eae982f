"""The study over three folds of a small corpus, pooled so that every clip is tested once.

    python -m benchmarks.folds MANIFEST DIR [--figure FILE.svg] [--only FOLD]

It uses boston104.py, ignores the manifest's splits, and continues if it is run again.
"""

import argparse
import csv
import hashlib
from collections import defaultdict
from pathlib import Path

from tsr_jax.corpora.manifest import read_manifest
from tsr_jax.progress import log_to_stderr
from tsr_jax.runtime import enable_compilation_cache
from tsr_jax.scoring.metrics import bootstrap_interval
from tsr_jax.settings.request import load_request
from tsr_jax.study.figures import wer_by_cost
from tsr_jax.study.sweep import Study, run_study
from tsr_jax.study.tables import against_dense, as_csv, tabulate

FOLDS = 3
STUDY = Study(factors=(4, 8), rivals=(8,))


def write_fold(manifest: Path, fold: int, file: Path) -> None:
    clips = sorted(read_manifest(manifest, 25).clips, key=lambda clip: hashlib.sha256(clip.id.encode()).digest())
    rows = [
        (clip.source.path.resolve(), " ".join(clip.glosses), "test" if index % FOLDS == fold else "train")
        for index, clip in enumerate(clips)
    ]
    with file.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows([("video", "glosses", "split"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--only", type=int, help="train this fold alone, so that folds can run side by side")
    flags = parser.parse_args()
    log_to_stderr()
    enable_compilation_cache()
    flags.folder.mkdir(parents=True, exist_ok=True)
    by_method = defaultdict(list)
    for fold in range(FOLDS) if flags.only is None else [flags.only]:
        write_fold(flags.manifest, fold, source := flags.folder / f"fold{fold}.csv")
        request = load_request("boston104", {"data.source": str(source), "data.dir": str(flags.folder / "prepared")})
        for row in run_study(request, flags.folder / f"fold{fold}", STUDY)[0]:
            by_method[row["method"], row["factor"], row.get("variant")].append(row)

    pooled = {}
    for key, rows in by_method.items():
        clips = {clip: counts for row in rows for clip, counts in row["clips"].items()}
        errors, words = map(sum, zip(*clips.values(), strict=True))
        pooled[key] = rows[0] | {"clips": clips, "wer": 100 * errors / words, "words": words}
    rows = against_dense([*pooled.values()])
    print(f"{as_csv(tabulate(rows))}{rows[0]['words']} words in {len(rows[0]['clips'])} clips")
    for factor in STUDY.factors:
        for first, second in (("lean", "tsrnet"), ("adaptive", "tsrnet"), ("adaptive", "linear")):
            new, old = (pooled[name, factor, None] for name in (first, second))
            low, high = bootstrap_interval(new["clips"], old["clips"])
            print(f"Factor {factor}, {first} less {second}: {new['wer'] - old['wer']:+.1f} ({low:+.1f} to {high:+.1f})")
    if flags.figure:
        wer_by_cost(rows).savefig(flags.figure, metadata={"Date": None} if flags.figure.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
