"""PHOENIX-2014, its signer-independent split SI5, and PHOENIX-2014-T."""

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
        table = f"annotations/manual/{self.annotations}"
        layout = (
            f"  {self.folder}/\n    {table.format('{train,dev,test}')}\n"
            f"    {FRAMES}/<split>/{self.clip_folder.format('<id>')}/*.png"
        )
        root = find_release(source, table.format("train"), self.name, layout)
        clips = []
        faults = []
        for split in SPLITS:
            for part in (table.format(split), f"{FRAMES}/{split}"):
                if not (root / part).exists():
                    raise wrong_layout(root, part, self.name, layout)
            rows = list(table_rows(root / table.format(split), 1))
            header = rows[0][1] if rows else []
            if not set(self.columns) <= set(header):
                raise InputError(f"{root / table.format(split)}, row 1: expected the columns {', '.join(self.columns)}")
            for origin, row in rows[1:]:
                clip_id, signer, glosses = (dict(zip(header, row, strict=False)).get(name, "") for name in self.columns)
                if not glosses:
                    faults.append(f"{origin}: the {self.columns[2]} cell is empty")
                frames = Source(root / FRAMES / split / self.clip_folder.format(clip_id), FPS, self.first_frame)
                clips.append(Clip(clip_id, split, tuple(glosses.split()), frames, origin, signer))
        return Corpus(clips, self.protocol, faults=faults, release=root)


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
