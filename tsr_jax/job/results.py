"""A job's scores as `results.json`, and as the closing table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tsr_jax.errors import name_some
from tsr_jax.files import remove_tree, write_json

Row = dict[str, Any]
RESULT_KEYS = ("split", "method", "factor", "protocol", "wer", "werd", "sub", "del", "ins", "words")
OPTIONAL_KEYS = ("variant", "synthetic")


def write_results(workdir: Path, rows: Sequence[Row]) -> None:
    kept = [{key: row[key] for key in (*RESULT_KEYS, *OPTIONAL_KEYS) if key in row} for row in rows]
    write_json(workdir / "results.json", kept)


def forget_results(workdir: Path) -> None:
    """Removes the scores of weights that are about to be replaced."""
    (workdir / "results.json").unlink(missing_ok=True)
    remove_tree(workdir / "evaluation")


def format_table(rows: Sequence[Row]) -> str:
    lines = [f"{'split':6}{'method':9}{'factor':>6}{'WER':>8}{'95% interval':>16}{'WERD':>8}   sub/del/ins of words"]
    for row in rows:
        interval = "{:.1f} to {:.1f}".format(*row["interval"])
        lines.append(
            f"{row['split']:6}{row['method']:9}{row['factor']:6}{row['wer']:8.2f}{interval:>16}{row['werd']:8.1f}"
            f"   {row['sub']}/{row['del']}/{row['ins']} of {row['words']}   {row.get('variant', '')}".rstrip()
        )
    lines.append(f"WER and WERD are in percent, under the {rows[0]['protocol']} protocol.")
    lines += dict.fromkeys(row["signers"] for row in rows if "signers" in row)
    if refused := sorted({clip for row in rows for clip in row.get("refused", ())}):
        lines.append(
            f"These count as having no glosses, since `predict` refuses them as too long for a model of single "
            f"sentences: {name_some(refused)}. Cut them, or train with --config.stage1.join=2."
        )
    if rows[0].get("synthetic"):
        lines.append("The corpus is synthetic: these scores say nothing about real signing.")
    if rows[0]["split"] == "train":
        lines.append("There is no dev or test split, so these are scores on the training clips.")
    return "\n".join(lines)
