"""Reading ELAN corpora, from files in ELAN's layout that our writer did not make."""

import logging
from pathlib import Path

import pytest

from tsr_jax.corpora.elan import file as elan_file
from tsr_jax.corpora.elan.corpus import read_elan
from tsr_jax.errors import InputError

FIXTURES = Path(__file__).parent / "elan"
HANDS = ["RH *", "lh *"]
STORY_LINK = 'MEDIA_URL="file:///Volumes/Field%20Disk/my%20story.mov"'


def place(path, fixture, edits=(), videos=()):
    text = (FIXTURES / fixture).read_text(encoding="utf-8")
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    for file in (path, *(path.parent / video for video in videos)):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    path.write_text(text, encoding="utf-8")
    return path.parent


def dialogue(folder, *edits, name="talk.eaf", videos=("media/talk_S1.mp4", "media/talk_S10.mp4")):
    return place(folder / name, "dialogue.eaf", edits, videos)


def story(folder, *edits, name="story.eaf", videos=("my story.mov",)):
    return place(folder / name, "dependent.eaf", edits, videos)


def summary(corpus):
    assert corpus.faults == []
    return [(clip.glosses, clip.source.path.name, clip.source.start, clip.source.end) for clip in corpus.clips]


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tsr_jax"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "tsr_jax")
    return caplog


def test_two_signers_with_two_hands_a_video_each_and_a_time_origin(tmp_path, capsys):
    corpus = read_elan(dialogue(tmp_path, name="a talk.eaf"), HANDS, "sentence*", 0)
    assert summary(corpus) == [
        (("I", "LOVE", "NEW YORK"), "talk_S1.mp4", 1, 3),
        (("AGAIN", "AGAIN", "NULL"), "talk_S1.mp4", 6, 8),
        (("CAF\xc9",), "talk_S10.mp4", 3.7, 4.5),
    ]
    assert [clip.id for clip in corpus.clips] == [f"a%20talk.eaf:{end}" for end in ("S1:1000", "S1:6000", "S10:1200")]
    assert [clip.signer for clip in corpus.clips] == ["S1", "S1", "S10"]
    assert {(clip.split, clip.recording) for clip in corpus.clips} == {("", "a talk.eaf")}
    assert corpus.clips[2].origin == f"{tmp_path / 'a talk.eaf'}, tier Sentence S10, at 00:00:01.200"
    assert capsys.readouterr().out == ""


def test_what_is_left_out_is_counted(tmp_path, logged):
    read_elan(dialogue(tmp_path), HANDS, "sentence*", 0)
    assert logged.messages[-1] == (
        "Left out of the ELAN corpus: 5.2 s before and between sentences; empty gloss annotations: 1; "
        "glosses outside every sentence: 1; sentences with no glosses: 1; unannotated stretches: 3."
    )


def test_pauses_of_both_hands_cut_sentences(tmp_path):
    assert summary(read_elan(dialogue(tmp_path), ["?H S1"], "", 1.1)) == [
        (("I", "LOVE", "NEW YORK"), "talk_S1.mp4", 0.95, 2.9),
        (("AGAIN", "AGAIN", "NULL"), "talk_S1.mp4", 6, 7.9),
        (("STRAY",), "talk_S1.mp4", 9, 9.4),
    ]
    # The left hand holds LOVE for 0.1 s longer, which shortens the pause after it.
    assert read_elan(tmp_path, ["?H S1"], "", 0.15).clips[0].glosses == ("I", "LOVE", "NEW YORK")
    assert read_elan(tmp_path, ["RH S1"], "", 0.15).clips[0].glosses == ("I", "LOVE")


@pytest.mark.parametrize(
    ("tiers", "glosses"),
    [
        (["Timed"], ("BOOK", "ONE", "READ")),
        (["Ordered"], ("FIRST", "SECOND", "THIRD")),
        (["Included"], ("POINT",)),
        (["Lemma [id]"], ("书", "1.0", "NA")),
        (["Timed", "Ordered", "Included"], ("BOOK", "FIRST", "POINT", "ONE", "SECOND", "READ", "THIRD")),
    ],
)
def test_dependent_tiers_take_times_and_signer_from_their_parents(tmp_path, tiers, glosses):
    corpus = read_elan(story(tmp_path), tiers, "", 0)
    assert summary(corpus) == [(glosses, "my story.mov", 1, 4)]
    assert corpus.clips[0].signer == "Ana"


@pytest.mark.parametrize(("patterns", "used"), [(["*"], None), (["Tim*", "Timed*"], "Timed")])
def test_a_pattern_skips_tiers_that_depend_on_another_match(tmp_path, logged, patterns, used):
    folder = story(tmp_path)
    file = elan_file.ElanFile(folder / "story.eaf")
    expected = [used] if used else sorted(tier for tier in file.tiers if not file.ancestors(tier))
    assert len(expected) < len(file.tiers)
    assert summary(read_elan(folder, patterns, "", 9)) == summary(read_elan(folder, expected, "", 9))
    assert f"Glosses come from the tiers {', '.join(expected)}." in logged.text


def test_a_dependent_tier_can_be_the_sentence_tier(tmp_path):
    assert summary(read_elan(story(tmp_path), ["Timed"], "Ordered", 0)) == [
        ((gloss,), "my story.mov", start, start + 1) for start, gloss in enumerate(["BOOK", "ONE", "READ"], start=1)
    ]


def test_links_are_tried_relative_then_absolute_then_beside_the_file(tmp_path):
    places = [tmp_path / folder / "v.mp4" for folder in ("media", "elsewhere", "corpus")]
    link = f'MEDIA_URL="{places[1].as_uri()}" RELATIVE_MEDIA_URL="..\\media\\v.mp4"'
    folder = story(tmp_path / "corpus", (STORY_LINK, link), videos=places)
    for video in places:
        assert read_elan(folder, ["Timed"], "", 0).clips[0].source.path == video.resolve()
        video.unlink()
    with pytest.raises(InputError, match=r"v\.mp4 is neither where its links point nor beside this file"):
        read_elan(folder, ["Timed"], "", 0)


@pytest.mark.parametrize("url", ["file:///D:\\kim\\my story.mov", "file:/" + "x" * 300 + "/my story.mov"])
def test_a_link_to_another_disk_finds_the_video_beside_the_file(tmp_path, url):
    corpus = read_elan(story(tmp_path, (STORY_LINK, f'MEDIA_URL="{url}"')), ["Timed"], "", 0)
    assert corpus.clips[0].source.path == (tmp_path / "my story.mov").resolve()


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([("talk_S10.", "left."), ("talk_S1.", "right.")], "(?s)shows S1 alone, of left.mp4, right.mp4.*shows S10"),
        ([(' PARTICIPANT="S1"', ""), (' PARTICIPANT="S10"', "")], "which video shows the signer alone"),
        ([('PARTICIPANT="S1" TIER_ID="LH', 'TIER_ID="LH')], "name a participant, but not LH S1"),
    ],
)
def test_a_signers_video_is_never_guessed(tmp_path, edits, message):
    dialogue(tmp_path, *edits, videos=["left.mp4", "right.mp4", "talk_S1.mp4", "talk_S10.mp4"])
    with pytest.raises(InputError, match=message):
        read_elan(tmp_path, HANDS, "", 1)


def test_of_several_cameras_only_one_may_be_present(tmp_path, logged):
    story(tmp_path, ("</HEADER>", '<MEDIA_DESCRIPTOR MEDIA_URL="file:///side.mov" MIME_TYPE="video/*"/></HEADER>'))
    assert read_elan(tmp_path, ["Timed"], "", 0).clips[0].source.path.name == "my story.mov"
    assert "using my story.mov, the only one of my story.mov, side.mov" in logged.text
    (tmp_path / "side.mov").touch()
    with pytest.raises(InputError, match="cannot tell which video shows Ana"):
        read_elan(tmp_path, ["Timed"], "", 0)


def test_a_sentence_tier_serves_its_participant_or_everyone(tmp_path):
    corpus = read_elan(dialogue(tmp_path), HANDS, "Sentence S1", 0)
    assert len(corpus.faults) == 1 and "S10 needs one sentence tier, and has 0" in corpus.faults[0]
    dialogue(tmp_path, ('PARTICIPANT="S1" TIER_ID="Sentence', 'TIER_ID="Sentence'))
    assert summary(read_elan(tmp_path, HANDS, "Sentence S1", 0))[2] == (("CAF\xc9",), "talk_S10.mp4", 3.5, 5.5)


def test_files_that_share_a_video_are_one_recording(tmp_path):
    dialogue(tmp_path, ("talk_S1.", "a_S1."), name="a.eaf", videos=["a_S1.mp4", "talk_S10.mp4"])
    dialogue(tmp_path, ("talk_S10.", "b_S10."), name="b.eaf", videos=["talk_S1.mp4", "b_S10.mp4"])
    dialogue(tmp_path, name="c.EAF", videos=[])
    dialogue(tmp_path / "more", name="a.eaf")
    (tmp_path / "._a.eaf").write_bytes(b"\0\5\x16\7")
    corpus = read_elan(tmp_path, HANDS, "sentence*", 0)
    assert corpus.faults == [] and len({clip.id for clip in corpus.clips}) == 12
    assert [clip.recording for clip in corpus.clips] == ["a.eaf"] * 9 + ["more/a.eaf"] * 3


def test_all_faults_are_collected_while_sound_files_are_read(tmp_path):
    damage = [
        (("</HEADER>", "</HEAD>"), "line 6: damaged XML (mismatched tag)"),
        (("UTF-8", "klingon"), "line 1: its encoding cannot be read"),
        (("ANNOTATION_DOCUMENT", "html"), "not an ELAN file"),
        (('TIME_VALUE="1000"', 'TIME_VALUE="soon"'), "a time, id or value is malformed"),
        ((' TIME_SLOT_REF2="ts3"', ""), "lacks the attribute 'TIME_SLOT_REF2'"),
        (('TIME_SLOT_REF2="ts3"', 'TIME_SLOT_REF2="ts99"'), "tier Timed: annotation a2 has no time"),
        (('TIME_VALUE="4000"', 'TIME_VALUE="4"'), "tier Sentences: annotation a1 has no time, or ends too early"),
        (('ANNOTATION_REF="a2"', 'ANNOTATION_REF="a99"'), "annotation a9 has no time"),
        (('PARTICIPANT="Ana"', 'PARENT_REF="Timed"'), "its parent Timed is missing or depends on it"),
        (("Lemma [id]", "Lemma"), "Its tiers are: 'Lemma', 'Sentences', 'Timed', 'Ordered', 'Included'"),
        (("video/quicktime", "audio/x-wav"), "links to no video"),
        (("MIME_TYPE", 'TIME_ORIGIN="1.5" MIME_TYPE'), "the TIME_ORIGIN of my story.mov is '1.5'"),
        (("MIME_TYPE", 'TIME_ORIGIN="-2000" MIME_TYPE'), "starts before my story.mov does"),
    ]
    for number, (edit, _) in enumerate(damage):
        story(tmp_path, edit, name=f"{number:02}.eaf")
    corpus = read_elan(story(tmp_path), ["Lemma [id]"], "", 0)
    assert len(corpus.clips) == 1
    for number, (fault, (_, cause)) in enumerate(zip(corpus.faults, damage, strict=True)):
        assert fault.startswith(str(tmp_path / f"{number:02}.eaf")) and cause in fault


def test_an_oversized_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(elan_file, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        read_elan(story(tmp_path), ["Timed"], "", 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((HANDS, "", 0), r"sentence_tier=NAME.*pause=SECONDS.*'Sentence S1'"),
        ((HANDS, "Clause", 0), r"no tier matches 'Clause' of data.sentence_tier.*'LH S10'"),
        ((HANDS, "Sentence*", 1), "Give only one"),
        ((HANDS, "", -1), "a length in seconds"),
        (([], "", 1), "gloss_tiers is empty"),
    ],
)
def test_bad_settings_are_explained(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        read_elan(dialogue(tmp_path), *settings)


def test_a_source_with_nothing_to_read_is_refused(tmp_path):
    with pytest.raises(InputError, match="must be a local folder"):
        read_elan(tmp_path / "absent", ["glosses"], "", 0)
    with pytest.raises(InputError, match=r"holds no \.eaf files"):
        read_elan(tmp_path, ["glosses"], "", 0)
    with pytest.raises(InputError, match="no sentence has a gloss"):
        read_elan(story(tmp_path, ("POINT", " ")), ["Included"], "", 0)
