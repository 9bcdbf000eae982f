"""Output formats, read back by libraries that did not write them."""

import itertools
import json
import random
import unicodedata
from xml.etree import ElementTree

import pytest
import webvtt
from rustling.elan import ELAN
from rustling.srt import SRT

from tsr_jax.corpora.elan.corpus import read_elan
from tsr_jax.errors import InputError
from tsr_jax.inference.transcript import Gloss, Transcript
from tsr_jax.outputs.formats import FORMATS, render
from tsr_jax.scoring.transcripts import read_transcripts

AWKWARD = ["<b>", "R&D", "&amp;", "-->", "{\\an8}", "手语", "שלום", "NULL", "1.0", "NEW YORK"]
TWO_VIDEOS = [
    Transcript("my 100%.mp4", [Gloss("NEW YORK", 0.5, 0.75, 0.9), Gloss("书", 1, 1.5, 0.25)], 0, 2),
    Transcript("still.mp4", [], 0, 1),
]


def signed(labels, start=0.0, step=0.1, end=None, video="v.mp4"):
    glosses = [Gloss(label, start + i * step, start + i * step + 0.1, 0.5) for i, label in enumerate(labels)]
    return Transcript(str(video), glosses, start, start + len(labels) * step if end is None else end)


def cues(format, transcripts):
    text = render(format, transcripts, None, False)
    if format == "srt":
        return [(*cue.time_marks, " ".join(cue.line.split())) for cue in SRT.from_strs([text]).utterances()]

    def ms(clock):
        return round(1000 * sum(float(part) * 60**power for power, part in enumerate(reversed(clock.split(":")))))

    return [(ms(cue.start), ms(cue.end), " ".join(cue.text.split())) for cue in webvtt.from_string(text)]


def tiers(transcripts):
    (found,) = ELAN.from_strs([render("eaf", transcripts, None, False)]).tiers()
    return found


def spans(tier):
    return [(annotation.start_time, annotation.end_time, annotation.value) for annotation in tier.annotations]


def test_text_has_one_line_for_each_transcript():
    assert render("text", TWO_VIDEOS, None, False) == "NEW_YORK 书\n\n"
    assert render("text", TWO_VIDEOS, None, True) == "my 100%.mp4\tNEW_YORK 书\nstill.mp4\t\n"
    assert render("text", [signed(["A"], video="a\tb\n")], None, True) == "a\ufffdb\ufffd\tA\n"


def test_json_has_one_line_for_each_transcript():
    first, second = map(json.loads, render("json", TWO_VIDEOS, None, False).splitlines())
    assert first["glosses"][0] == {"gloss": "NEW YORK", "start": 0.5, "end": 0.75, "confidence": 0.9}
    assert second == {"video": "still.mp4", "glosses": []}


def test_ctm_keeps_every_stretch_of_a_video_and_can_be_scored(tmp_path):
    text = render("ctm", [*TWO_VIDEOS, signed(["A"], 5, video="my 100%.mp4")], None, False)
    assert text.splitlines()[0] == "my%20100%25.mp4 1 0.500 0.250 NEW_YORK 0.900"
    (tmp_path / "out.ctm").write_text(text, encoding="utf-8")
    assert read_transcripts(tmp_path / "out.ctm") == {"my%20100%25.mp4": ["NEW_YORK", "书", "A"]}


def test_an_unknown_format_lists_the_known():
    with pytest.raises(InputError, match=", ".join(FORMATS)):
        render("doc", TWO_VIDEOS, None, False)


@pytest.mark.parametrize("format", ["vtt", "srt"])
@pytest.mark.parametrize(
    ("transcripts", "expected"),
    [
        ([signed("ABC", 3700, end=3800)], [(3700000, 3701000, "A B C")]),
        ([signed("AB", step=2)], [(0, 1000, "A"), (2000, 3000, "B")]),
        ([signed("C", 1.5, end=9), signed("AB", step=0.7)], [(0, 1000, "A B"), (1500, 2500, "C")]),
        ([signed("ABCDEFG", step=0.9, end=9)], [(0, 4600, "A B C D E F"), (5400, 6400, "G")]),
        ([signed(["X" * 30] * 2, step=1, end=9)], [(0, 1000, "X" * 30), (1000, 2800, "X" * 30)]),
        ([signed("A", 4.9)], [(4000, 5000, "A")]),
        ([signed("A")], [(0, 1000, "A")]),
        ([signed("", end=3)], []),
    ],
    ids=["grouped", "pause", "stretches", "long", "wide", "at the end", "tiny video", "empty"],
)
def test_cue_rules(format, transcripts, expected):
    assert cues(format, transcripts) == expected


@pytest.mark.parametrize("format", ["vtt", "srt"])
def test_cues_are_readable_disjoint_and_within_the_video(format):
    rng = random.Random(0)
    starts = list(itertools.accumulate(rng.choice([0.1, 0.1, 0.1, 0.4, 2]) for _ in range(300)))
    glosses = [Gloss(f"SIGN-{index}", start, start + 0.1, 1) for index, start in enumerate(starts)]
    found = cues(format, [Transcript("v.mp4", glosses, 0, glosses[-1].end)])
    assert " ".join(text for _, _, text in found).split() == [gloss.gloss for gloss in glosses]
    assert min(end - start for start, end, _ in found) >= 1000
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(found))
    assert found[-1][1] == round(glosses[-1].end * 1000)


def test_glosses_stay_text():
    transcripts = [signed([*AWKWARD, "A\n\nB\0\x1b"], step=2)]
    expected = [*AWKWARD, "A B\ufffd\ufffd"]
    assert [text for _, _, text in cues("vtt", transcripts)] == expected
    assert [text for _, _, text in spans(tiers(transcripts)["glosses"])] == expected
    srt = [text for _, _, text in cues("srt", transcripts)]
    assert [unicodedata.normalize("NFKC", text) for text in srt] == expected
    assert "R&D" in srt and not any(markup in "".join(srt) for markup in ("<", "{", "\\", "-->", "&amp;"))


def test_eaf_has_sentences_glosses_and_their_confidence():
    found = tiers([TWO_VIDEOS[0], signed("", 2, end=3)])
    assert list(found) == ["sentences", "glosses", "confidence"] and found["confidence"].parent_id == "glosses"
    assert spans(found["sentences"]) == [(0, 2000, "NEW YORK 书")]
    assert spans(found["glosses"]) == [(500, 750, "NEW YORK"), (1000, 1500, "书")]
    assert spans(found["confidence"]) == [(500, 750, "0.900"), (1000, 1500, "0.250")]
    assert spans(tiers([TWO_VIDEOS[1]])["glosses"]) == []


def test_eaf_annotations_have_length_and_never_overlap():
    instant = Transcript("v.mp4", [Gloss("A", 1, 1, 1), Gloss("B", 1, 1.5, 1)], 0, 2)
    padded = Transcript("v.mp4", [Gloss("C", 2.5, 3.5, 1)], 1.2, 3)
    found = tiers([instant, padded])
    assert spans(found["glosses"]) == [(1000, 1001, "A"), (1001, 1500, "B"), (2500, 3000, "C")]
    assert spans(found["sentences"]) == [(0, 1500, "A B"), (1500, 3000, "C")]
    with pytest.raises(InputError, match="two stretches overlap"):
        tiers([signed("ABC"), signed("DEF", 0.1)])


def test_eaf_links_to_its_video_and_is_a_corpus_even_when_moved(tmp_path):
    before = tmp_path.resolve() / "before"
    after = tmp_path.resolve() / "after"
    video = before / '手 <&"> 100%41#.mp4'
    out = before / "out" / "v.eaf"
    out.parent.mkdir(parents=True)
    video.touch()
    transcripts = [signed(AWKWARD, 1, end=2, video=video), signed("AAB", 2, end=4.25, video=video)]
    out.write_text(render("eaf", transcripts, out, False), encoding="utf-8")
    link = ElementTree.parse(out).find("HEADER/MEDIA_DESCRIPTOR").attrib
    assert link == {"MEDIA_URL": video.as_uri(), "RELATIVE_MEDIA_URL": f"../{video.name}", "MIME_TYPE": "video/mp4"}
    corpus = read_elan(before.rename(after), ["glosses"], "", 0)
    assert corpus.faults == []
    assert [(clip.glosses, clip.source.path, clip.source.start, clip.source.end) for clip in corpus.clips] == [
        (tuple(AWKWARD), after / video.name, 1, 2),
        (("A", "A", "B"), after / video.name, 2, 4.25),
    ]
