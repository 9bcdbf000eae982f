import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tsr_jax.scoring.alignment import cheapest_edits
from tsr_jax.scoring.metrics import bootstrap_interval, clip_counts, edits_by_clip, werd
from tsr_jax.scoring.protocols import phoenix2014, phoenix2014t
from tsr_jax.scoring.reports import format_alignments, format_confusions
from tsr_jax.scoring.transcripts import read_transcripts

KINDS = ("correct", "sub", "del", "ins")


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t"))


def counts(edits):
    found = Counter(edit.kind for edit in edits)
    return [str(found[kind]) for kind in KINDS]


@pytest.fixture
def score(tsr, tmp_path):
    def run(reference, hypothesis, suffix=".txt", *flags, status=0):
        (tmp_path / "ref.txt").write_text(reference, encoding="utf-8")
        (tmp_path / f"hyp{suffix}").write_text(hypothesis, encoding="utf-8")
        files = [f"--ref={tmp_path}/ref.txt", f"--hyp={tmp_path}/hyp{suffix}"]
        return tsr("score", *files, "--format=json", *flags, status=status)

    return run


def test_ties_break_as_in_sclite():
    rows = table(Path(__file__).parent / "alignment_ties.tsv")
    assert len(rows) == 243
    for row in rows:
        assert counts(cheapest_edits(row["ref"].split(), row["hyp"].split())) == [row[kind] for kind in KINDS]


def test_official_counts(shared, tsr):
    cases = table(shared / "scoring" / "expected.tsv")
    assert len(cases) == 9
    for case in cases:
        reference = shared / case["ref"]
        hypothesis = shared / case["hyp"]
        output = tsr(
            "score", f"--ref={reference}", f"--hyp={hypothesis}", f"--protocol={case['protocol']}", "--format=json"
        )
        expected = {key: int(case[key]) for key in ("sub", "del", "ins", "words")}
        assert json.loads(output.out) == expected | {"wer": pytest.approx(float(case["wer"]), abs=0.005)}

        aligned = edits_by_clip(read_transcripts(reference), read_transcripts(hypothesis), case["protocol"])
        per_clip = table(shared / "scoring" / "per_clip" / f"{case['case']}.tsv")
        assert {clip.lower(): counts(edits) for clip, edits in aligned.items()} == {
            row["id"].lower(): [row[kind] for kind in KINDS] for row in per_clip
        }


def test_werd_gives_the_papers_values():
    assert [round(werd(20 + d, 20), 1) for d in (0.1, 0.4, 0.8, 2.0, 2.6, -2.6)] == [0.5, 1.9, 3.8, 9.5, 12.3, -12.3]


def test_case_is_ignored_for_ascii_alone():
    assert [edit.kind for edit in cheapest_edits(["Sonne", "Ü"], ["SONNE", "ü"])] == ["correct", "sub"]


def test_protocols_by_hand():
    text = "__ON__ loc-NORDRAUM TRAUM S0NNE SONNE __PU__ cl-ZEIGEN REGEN-PLUSPLUS REGEN X__EPENTHESIS__"
    raw = text.split()
    assert " ".join(phoenix2014(raw)) == "__ON__ NORD TRAUM SONNE SONNE ZEIGEN-BILDSCHIRM REGEN REGEN"
    assert " ".join(phoenix2014t(raw)) == "NORD T S0NNE SONNE ZEIGEN REGEN"
    assert phoenix2014(["__PU__"]) == phoenix2014t([]) == ["[EMPTY]"]


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".txt", "\ufeffa A X\r\n\r\nb\tD E\r\n"),
        (".CTM", ";; comment\na 1 0.5 0.1 X 0.9\na 1 0.0 0.1 A\nb 1 0 1 D\nb 1 1 1 E\n"),
        (".out", "a 1 0.0 0.1 A\na 1 0.5 0.1 X\nb 1 0 1 D\nb 1 1 1 E\n"),
        (".stm", "a 1 s 0 9 <o> A X\nb 1 s 0 9 <> D E\n"),
        (".csv", "Video;Glosses\na;A X\nb;D E\n"),
        (".txt", "video\tglosses\na\tA X\nb\tD E\n"),
        (".stm", "a 1 s 0.0 1.79769e+308 <o,f0,male> A X\nb 1 s 0 9 D E\n"),
    ],
)
def test_every_format_gives_the_same_score(score, suffix, text):
    assert json.loads(score("a A B C\nb D\n", text, suffix).out) == {
        "wer": 75,
        "sub": 1,
        "del": 1,
        "ins": 1,
        "words": 4,
    }


def test_unmatched_ids_are_counted_and_named(score):
    output = score("a A\nlost B C\n", "a A\nstray A\n")
    assert json.loads(output.out)["del"] == 2
    assert "1 of 2 references have no hypothesis and count as empty: lost" in output.err
    assert "1 of 2 hypotheses have no reference and are not scored: stray" in output.err


@pytest.mark.parametrize(
    ("hypothesis", "suffix", "message"),
    [
        ("other A\n", ".txt", "No id in"),
        ("", ".ctm", "it is empty"),
        ("a A\na B\n", ".txt", "line 2: the id a appears twice"),
        ("a 1 0 1 A\na 1 B\n", ".ctm", "line 2: a ctm line must read"),
        ("a take 1.mp4 A\n", ".txt", "line 1: its id may hold spaces"),
        ("a\tanna\tA B\n", ".txt", "more columns than an id and its glosses"),
        ("a,A B\n", ".csv", "no header"),
        ("JOHN WRITE HOMEWORK\n", ".txt", "seem to have no ids"),
        ("我 去 学校\n你 好\n", ".txt", "seem to have no ids"),
        ("a" + " A" * 3001, ".txt", "over the limit"),
    ],
)
def test_bad_hypotheses_are_errors_and_not_scores(score, hypothesis, suffix, message):
    output = score("a A\n", hypothesis, suffix, status=1)
    assert message in output.err and not output.out


def wer_and_words(output):
    return json.loads(output.out)["wer"], json.loads(output.out)["words"]


def test_a_name_with_spaces_is_one_id(score):
    reference = "anna take 1.mp4\tA B C D\nben take 1.mp4\tE F G\n"
    assert wer_and_words(score(reference, "anna take 1.mp4\tX Y\nben take 1.mp4\t\n")) == (100, 7)
    assert wer_and_words(score("a b.mp4\tA B\n", "a%20b.mp4 1 0 1 A\n", ".ctm")) == (50, 2)


def test_lines_without_ids_pair_in_order(score):
    reference = "JOHN WRITE HOMEWORK\nMARY READ\nGO\n"
    assert wer_and_words(score(reference, "MARY WRITE HOMEWORK\n\nGO\n\n", ".txt", "--no-ids")) == (50, 6)
    assert "cannot be paired" in score(reference, "JOHN\n", ".txt", "--no-ids", status=1).err


def test_a_manifest_scores_the_split_that_was_predicted(score, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    manifest = "video,glosses,split\na.mp4,A B,train\nb c.mp4,A B,test\nd.mp4,C D,test\n"
    output = score(manifest, f"{tmp_path.name}/b c.mp4\tA B\n")
    assert wer_and_words(output) == (50, 4) and "Scoring test alone" in output.err


def test_reports_by_hand():
    aligned = edits_by_clip({"a": ["GO", "HOME"], "b": ["GO"]}, {"a": ["RUN", "HOME", "NOW"], "b": ["RUN"]}, "plain")
    assert format_alignments(aligned).startswith(
        "a: 1 correct, 1 sub, 0 del, 1 ins\nREF GO  HOME *\nHYP RUN HOME NOW\n    S        I\n"
    )
    assert format_confusions(aligned) == "    2 sub GO -> RUN\n    1 ins * -> NOW\n"


def test_bootstrap_interval_is_near_the_binomial_one():
    references = {str(clip): ["A"] for clip in range(400)}
    aligned = edits_by_clip(references, {str(clip): ["A"] for clip in range(200)}, "plain")
    clips = clip_counts(aligned)
    assert bootstrap_interval(clips) == pytest.approx((50 - 4.9, 50 + 4.9), abs=0.5)
    # Paired, the errors that two systems share cancel.
    worse = {clip: [errors + 1, words] for clip, (errors, words) in clips.items()}
    assert bootstrap_interval(worse, less=clips) == (100, 100)


def test_scoring_does_not_import_jax(tmp_path):
    (tmp_path / "a.txt").write_text("a A\n")
    program = "import sys, tsr_jax.main as m; m.main(sys.argv[1:]); assert not {'jax', 'flax'} & set(sys.modules)"
    arguments = ["score", f"--ref={tmp_path}/a.txt", f"--hyp={tmp_path}/a.txt"]
    assert b"WER 0.00%" in subprocess.check_output([sys.executable, "-c", program, *arguments])
