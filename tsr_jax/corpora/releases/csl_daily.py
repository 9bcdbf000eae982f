"""CSL-Daily."""

from pathlib import Path

from tsr_jax.corpora.clips import SPLITS, Clip, Corpus
from tsr_jax.corpora.releases.layout import find_release, table_rows, wrong_layout
from tsr_jax.errors import name_some
from tsr_jax.progress import log
from tsr_jax.video.source import Source

SPLIT_FILE = "sentence_label/split_1.txt"
LABEL_FILE = "sentence_label/video_map.txt"
FRAMES = "frames_512x512"
LAYOUT = f"  {SPLIT_FILE}\n  {LABEL_FILE}\n  sentence/{FRAMES}/<name>/000000.jpg"
FPS = 30.0
# The release's split file has the first name where its labels and frames have the second.
KNOWN_MISMATCH = {"S000005_P0004_T00", "S000007_P0003_T00"}


def read_csl_daily(source: Path) -> Corpus:
    root = find_release(source, SPLIT_FILE, "CSL-Daily", LAYOUT)
    frames = _find_frames(root)
    if frames is None or not (root / LABEL_FILE).is_file():
        raise wrong_layout(root, LABEL_FILE if frames else f"{FRAMES}/", "CSL-Daily", LAYOUT)

    splits = {row[0]: (origin, row[1].lower()) for origin, row in list(table_rows(root / SPLIT_FILE, 2))[1:]}
    labels = {row[1]: (origin, row) for origin, row in table_rows(root / LABEL_FILE, 4) if row[0].isdecimal()}
    faults = _match_up(splits, labels)
    clips = []
    for name, (origin, (_, _, length, glosses, *_)) in labels.items():
        if name not in splits:
            continue
        split_origin, split = splits[name]
        if split not in SPLITS:
            faults.append(f"{split_origin}: the split is {split!r}; expected train, dev or test")
        elif not length.isdecimal() or not glosses:
            faults.append(f"{origin}: expected index|name|length|glosses")
        else:
            signer = name.partition("_")[2].partition("_")[0]
            folder = Source(frames / name, FPS, first_frame=0, frame_count=int(length))
            clips.append(Clip(name, split, tuple(glosses.split()), folder, origin, signer))
    return Corpus(clips, faults=faults, release=root)


def _find_frames(root: Path) -> Path | None:
    """Their parent varies between copies."""
    for depth in range(3):
        for found in sorted(root.glob("*/" * depth + FRAMES)):
            return found
    return None


def _match_up(splits: dict[str, tuple[str, str]], labels: dict[str, tuple[str, list[str]]]) -> list[str]:
    """Mends the known mismatch in `splits`, and gives any other as a fault. Each value starts with its origin."""
    unmatched = splits.keys() ^ labels.keys()
    faults = [
        f"{(splits.get(name) or labels[name])[0]}: {name} is in only one of {SPLIT_FILE} and {LABEL_FILE}"
        for name in sorted(unmatched - KNOWN_MISMATCH)
    ]
    listed, labelled = sorted(KNOWN_MISMATCH)
    if listed in unmatched and labelled in unmatched:
        splits[labelled] = splits.pop(listed)
        log.info(f"CSL-Daily: {labelled} has no split and {listed} no label, so the first takes the second's place.")
    elif unmatched & KNOWN_MISMATCH:
        log.info(
            f"CSL-Daily: left out, for lack of a label or a split: {name_some(sorted(unmatched & KNOWN_MISMATCH))}"
        )
    return faults
