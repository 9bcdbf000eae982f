"""The study's rows as a table with paired intervals, in CSV and LaTeX, and the recommendation."""

import csv
import io
from collections.abc import Iterable, Sequence

from tsr_jax.job.results import Row
from tsr_jax.methods import DENSE
from tsr_jax.scoring.metrics import bootstrap_interval, werd

Table = list[dict[str, str]]


def work(row: Row) -> float:
    """Billions of multiply-adds."""
    return sum(row["multiply_adds"].values()) / 1e9


def against_dense(rows: Sequence[Row]) -> list[Row]:
    """Gives each row its `loss` of WER against its dense model, its paired interval, and `saved` work."""

    def family(row: Row) -> str:
        """The variant, if it has a dense model of its own."""
        return row["variant"] if row.get("variant", "").startswith(("seed=", "model.base=")) else ""

    dense = {
        (row["split"], family(row)): row
        for row in rows
        if row["method"] == DENSE.name and row.get("variant", "") == family(row)
    }
    compared = []
    for row in rows:
        base = dense[row["split"], family(row)]
        loss = {"loss": row["wer"] - base["wer"], "loss_interval": bootstrap_interval(row["clips"], base["clips"])}
        compared.append(row | loss | {"werd": werd(row["wer"], base["wer"]), "saved": 1 - work(row) / work(base)})
    return compared


def recommend(rows: Sequence[Row], budget: float) -> str:
    """Of the rows from `against_dense`, the cheapest that keeps within the budget on dev."""
    on_dev = [row for row in rows if row["split"] == "dev" and "variant" not in row]
    if not on_dev:
        return "No factor is recommended: there is no dev split, and choosing on test would bias its score."
    best = min((row for row in on_dev if row["loss"] <= budget + 1e-9), key=lambda row: (work(row), row["wer"]))
    if best["method"] == DENSE.name:
        return f"Recommended: factor 1. Nothing cheaper keeps dev WER within {budget:g} points of it."
    low, high = best["loss_interval"]
    return (
        f"Recommended for a budget of {budget:g} points of dev WER: {best['method']} at factor {best['factor']}, which "
        f"saves {best['saved']:.0%} of the work. Its dev WER differs from dense by {best['loss']:+.1f} points "
        f"(95% interval {low:+.1f} to {high:+.1f}). "
        f"To use it, predict with --method={best['method']} --factor={best['factor']}"
    )


def tabulate(rows: Sequence[Row]) -> Table:
    return [
        {
            "split": row["split"],
            "method": row["method"],
            "factor": str(row["factor"]),
            "variant": row.get("variant", ""),
            "WER": f"{row['wer']:.2f}",
            "less dense": f"{row['loss']:.2f}",
            "95% from": f"{row['loss_interval'][0]:.2f}",
            "95% to": f"{row['loss_interval'][1]:.2f}",
            "WERD": f"{row['werd']:.1f}",
            "G multiply-adds": f"{work(row):.4g}",
            "saved %": f"{100 * row['saved']:.1f}",
            "upsampler parameters": str(row["parameters"]["upsampler"]),
        }
        for row in rows
    ]


def as_csv(table: Table) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([table[0], *(row.values() for row in table)])
    return text.getvalue()


def as_latex(table: Table) -> str:
    header = _latex_row(table[0])
    body = [_latex_row(row.values()) for row in table]
    columns = "llrl" + "r" * (len(table[0]) - 4)
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", header, r"\hline", *body, r"\end{tabular}", ""])


def _latex_row(cells: Iterable[str]) -> str:
    """Cells hold numbers and the names of settings, so only these two characters need escaping."""
    return " & ".join(cells).replace("%", r"\%").replace("_", r"\_") + r" \\"
