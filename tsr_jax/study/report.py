"""The study's report: one self-contained page, with its tables and figures also as files."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from tsr_jax.files import write_atomically
from tsr_jax.job.results import Row
from tsr_jax.study import figures
from tsr_jax.study.features import Features
from tsr_jax.study.tables import against_dense, as_csv, as_latex, recommend, tabulate

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Study: {{ name }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; }
img { max-width: 100%; } table { border-collapse: collapse; font-size: 13px; }
td, th { padding: 2px 8px; text-align: right; border-bottom: 1px solid #ddd; }
</style>
<h1>Study: {{ name }}</h1>
<p><strong>{{ recommendation }}</strong></p>
<p>Figures show the {{ row.split }} split: {{ row.words }} glosses, under the {{ row.protocol }} protocol.
Cost is that of {{ frames }} frames.
{% if row.synthetic %}The corpus is synthetic: these scores say nothing about real signing.{% endif %}</p>
{% for title, about, svg in figures %}
<h2>{{ title }}</h2><p>{{ about }}</p><img alt="{{ title }}" src="data:image/svg+xml;base64,{{ svg }}">
{% endfor %}
<h2>All results</h2>
<p>The interval is that of the difference from dense, over clips drawn with replacement. It does not cover the spread
between seeds. A variant is named by the setting that it changes.</p>
<table><tr>{% for column in table[0] %}<th>{{ column }}</th>{% endfor %}</tr>
{% for line in table %}<tr>{% for cell in line.values() %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table></html>
"""


def _saved(figure: Figure, format: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=format)
    return file.getvalue()


def write_report(folder: Path, name: str, rows: Sequence[Row], features: Features, budget: float, frames: int) -> str:
    """Gives the recommendation."""
    rows = against_dense(rows)
    table = tabulate(rows)
    recommendation = recommend(rows, budget)
    write_atomically(folder / "results.csv", as_csv(table))
    write_atomically(folder / "results.tex", as_latex(table))

    shown = [row for row in rows if row["split"] == rows[-1]["split"]]
    rebuilt = f"Clip {features.clip} at factor {features.factor}, in its most varying channels. The upsamplers are "
    rebuilt += "trained for recognition, so their features need not look like the true ones."
    drawn = {
        "WER by factor": (figures.wer_by_factor(shown), "Bands are paired 95% intervals of the difference from dense."),
        "Cost by factor": (
            figures.cost_by_factor(shown),
            "Matrix products and convolutions.",
        ),
        "WER by cost": (figures.wer_by_cost(shown), "Lower and further left is better."),
        "Feature autocorrelation": (
            figures.autocorrelation(features),
            f"Neighbouring frames have much the same features: in clip {features.clip}, and over several clips.",
        ),
        "Rebuilt features": (figures.rebuilt_features(features), rebuilt),
    }
    for title, (figure, _) in drawn.items():
        write_atomically(folder / f"{title.lower().replace(' ', '-')}.pdf", _saved(figure, "pdf"))
    inline = [
        (title, about, base64.b64encode(_saved(figure, "svg")).decode()) for title, (figure, about) in drawn.items()
    ]
    facts = {"name": name, "recommendation": recommendation, "row": shown[0], "frames": frames}
    write_atomically(
        folder / "report.html", jinja2.Template(PAGE, autoescape=True).render(facts, figures=inline, table=table)
    )
    return recommendation
