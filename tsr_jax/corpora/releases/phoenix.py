"""PHOENIX-2014, its signer-independent split SI5, and PHOENIX-2014-T."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tsr_jax.corpora.clips import SPLITS, Clip, Corpus
from tsr_jax.corpora.releases.layout import find_release, table_rows, wrong_layout
from tsr_jax.errors import InputError
from tsr_jax.video.source import Source

FRAMES = "features/fullFrame-210x260px"
FPS = 25.0


@dataclass(frozen=True)
class Phoenix:
    name: str
    folder: str
    annotations: str
    columns: tuple[str, str, str]  # id, signer, glosses
    clip_folder: str
    first_frame: int
    protocol: str

    def __call__(self, source: Path) -> Corpus:
        root = find_release(source, self._table("train"), self.name, self._layout())
        clips: list[Clip] = []
        for split in SPLITS:
            for part in (self._table(split), f"{FRAMES}/{split}"):
                if not (root / part).exists():
                    raise wrong_layout(root, part, self.name, self._layout())
            clips += self._clips(root, split)
        faults = [f"{clip.origin}: the {self.columns[2]} cell is empty" for clip in clips if not clip.glosses]
        return Corpus(clips, self.protocol, faults=faults, release=root)

    def _table(self, split: str) -> str:
        return f"annotations/manual/{self.annotations.format(split)}"

    def _layout(self) -> str:
        return (
            f"  {self.folder}/\n    {self._table('{train,dev,test}')}\n"
            f"    {FRAMES}/<split>/{self.clip_folder.format('<id>')}/*.png"
        )

    def _clips(self, root: Path, split: str) -> Iterator[Clip]:
        table = root / self._table(split)
        rows = table_rows(table, 1)
        _, header = next(rows, ("", []))
        if not set(self.columns) <= set(header):
            raise InputError(f"{table}, row 1: expected the columns {', '.join(self.columns)}")
        for origin, row in rows:
            cells = dict(zip(header, row, strict=False))
            clip_id, signer, glosses = [cells.get(column, "") for column in self.columns]
            frames = Source(root / FRAMES / split / self.clip_folder.format(clip_id), FPS, self.first_frame)
            yield Clip(clip_id, split, tuple(glosses.split()), frames, origin, signer)


read_phoenix2014 = Phoenix(
    name="PHOENIX-2014",
    folder="phoenix-2014-multisigner",
    annotations="{}.corpus.csv",
    columns=("id", "signer", "annotation"),
    clip_folder="{}/1",
    first_frame=0,
    protocol="phoenix2014",
)
read_phoenix2014_si5 = replace(
    read_phoenix2014,
    name="PHOENIX-2014 SI5",
    folder="phoenix-2014-signerindependent-SI5",
    annotations="{}.SI5.corpus.csv",
)
read_phoenix2014t = Phoenix(
    name="PHOENIX-2014-T",
    folder="PHOENIX-2014-T",
    annotations="PHOENIX-2014-T.{}.corpus.csv",
    columns=("name", "speaker", "orth"),
    clip_folder="{}",
    first_frame=1,
    protocol="phoenix2014t",
)
