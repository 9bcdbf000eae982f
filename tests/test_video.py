from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from tests.corpora import write_frames
from tsr_jax.errors import InputError
from tsr_jax.video.frames import read_frames, read_stretches
from tsr_jax.video.outline import probe
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.source import Source

AT_30 = Preprocessing(size=16, margin=0, fit="pad", interpolation="area", fps=30)


def ramp(count, height=32, width=32):
    """Frame i has the grey level 4 * i."""
    return np.broadcast_to(4 * np.arange(count, dtype=np.uint8)[:, None, None, None], (count, height, width, 3))


def write_video(path, frames, fps=30, times=None, turn=(0,), aspect=1, codec="libx264", pixels="yuv420p", **options):
    with av.open(str(path), "w", options=options) as video:
        stream = video.add_stream(codec, fps, width=frames.shape[2], height=frames.shape[1], pix_fmt=pixels)
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        stream.codec_context.options = {"crf": "4"} if codec.startswith("lib") else {"qmax": "2"}
        if any(turn):
            stream.set_display_rotation(*turn)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.array(pixels), "rgb24")
            frame.pts = times[index] if times else index
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def squares(path, preprocessing=AT_30, **source):
    return np.array([frame() for frame in read_frames(Source(path, **source), preprocessing)])


def indices(path, **source):
    return np.rint(squares(path, **source).mean(axis=(1, 2, 3)) / 4).astype(int).tolist()


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "avi", "webm"])
@pytest.mark.parametrize(("fps", "expected"), [(30, range(24)), (60, range(0, 24, 2)), (15, sorted([*range(24)] * 2))])
def test_frames_are_picked_by_time(tmp_path, suffix, fps, expected):
    path = write_video(tmp_path / f"a.{suffix}", ramp(24), fps, codec="libvpx-vp9" if suffix == "webm" else "libx264")
    assert indices(path) == list(expected)
    assert probe(Source(path))[:4] == pytest.approx((fps, 24 / fps, 32, 32), abs=0.1)


@pytest.mark.parametrize(("codec", "pixels"), [("ffv1", "gray"), ("libx264", "yuv420p10le"), ("ffv1", "yuva420p")])
def test_grey_10_bit_and_alpha_videos(tmp_path, codec, pixels):
    path = write_video(tmp_path / "a.mkv", ramp(24), codec=codec, pixels=pixels)
    np.testing.assert_allclose(squares(path), ramp(24, 16, 16), atol=4)


@pytest.mark.parametrize("channels", [1, 4])
def test_grey_16_bit_and_alpha_images(tmp_path, channels):
    for number in range(5):
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.full((8, 8, channels), 4 * 257 * number, np.uint16))
    assert indices(tmp_path) == list(range(5))


def test_stretches_may_overlap_and_run_a_little_past_the_end(tmp_path):
    path = write_video(tmp_path / "a.mp4", ramp(30))
    spans = [(0.1, 0.5), (0.2, 0.3), (0.9, 1.2), (0.9, None)]
    expected = [list(range(3, 15)), [6, 7, 8], [27, 28, 29], [27, 28, 29]]
    assert [indices(path, start=start, end=end) for start, end in spans] == expected
    sources = [Source(path, start=start, end=end) for start, end in spans]
    assert list(read_stretches(sources, AT_30, lambda _, frame: round(frame().mean() / 4))) == expected


def test_variable_frame_rate(tmp_path):
    assert indices(write_video(tmp_path / "a.mkv", ramp(6), times=[0, 1, 4, 5, 6, 7])) == [0, 1, 1, 1, 2, 3, 4, 5]


def test_one_frame_is_a_clip(tmp_path):
    assert indices(write_video(tmp_path / "a.mp4", ramp(1), fps=240)) == [0]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_all_eight_display_matrices_are_honoured(tmp_path, turns, mirrored):
    upright = np.zeros((2, 64, 32, 3), np.uint8)
    upright[:, :32, :16] = 200
    # A player turns the picture, and then mirrors it.
    stored = np.rot90(upright[:, :, ::-1] if mirrored else upright, -turns, (1, 2))
    path = write_video(tmp_path / "a.mp4", stored, turn=(90 * turns, mirrored))
    np.testing.assert_allclose(squares(path), squares(write_frames(tmp_path / "b", upright)), atol=6)
    outline = probe(Source(path))
    assert (outline.width, outline.height, outline.is_irregular) == (32, 64, mirrored)


@pytest.mark.parametrize("second_start", [0, 9000])
@pytest.mark.parametrize(("suffix", "codec"), [("mpg", "mpeg2video"), ("ts", "mpeg2video"), ("ts", "libx264")])
def test_takes_joined_byte_by_byte_follow_each_other(tmp_path, suffix, codec, second_start):
    takes = [
        write_video(tmp_path / f"{first}.{suffix}", ramp(50)[first : first + 25], times=times, codec=codec)
        for first, times in ((0, range(25)), (25, range(second_start, second_start + 25)))
    ]
    joined = tmp_path / f"joined.{suffix}"
    joined.write_bytes(b"".join(take.read_bytes() for take in takes))
    assert indices(joined) == list(range(50))
    assert probe(Source(joined)).seconds == pytest.approx(50 / 30, abs=0.1)


def test_a_stream_with_a_hole_is_no_join(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(90, 32, 32, 3), dtype=np.uint8)
    path = write_video(tmp_path / "a.ts", noise)
    whole = path.read_bytes()
    middle = len(whole) // 376 * 188
    path.write_bytes(whole[:middle] + whole[middle + 5 * 188 :])
    with pytest.raises(InputError, match="damaged after"):
        probe(Source(path))


@pytest.mark.parametrize("codec", ["mpeg4", "libx264"])
def test_an_avi_with_dropped_frames_keeps_its_times(tmp_path, codec):
    path = write_video(tmp_path / "a.avi", ramp(20), times=[*range(10), *range(40, 50)], codec=codec)
    assert indices(path) == [*range(10), *[9] * 30, *range(10, 20)]
    assert probe(Source(path)).seconds == pytest.approx(50 / 30, abs=0.1)


def test_an_audio_files_cover_is_no_video(tmp_path):
    with av.open(str(tmp_path / "song.flac"), "w") as song:
        sound = song.add_stream("flac", 8000, layout="mono")
        cover = song.add_stream("png", width=8, height=8, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic
        song.mux(cover.encode(av.VideoFrame.from_ndarray(np.zeros((8, 8, 3), np.uint8), "rgb24")) + cover.encode())
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
        samples.sample_rate = 8000
        song.mux(sound.encode(samples) + sound.encode())
    with pytest.raises(InputError, match="only a cover picture"):
        squares(tmp_path / "song.flac")


def test_padding_keeps_the_whole_picture_in_its_true_shape(tmp_path):
    path = write_video(tmp_path / "a.mp4", np.full((1, 32, 32, 3), 200, np.uint8), aspect=2)
    padded = Preprocessing(16, 4, "pad", "area", 30)
    expected = np.zeros((16, 16), bool)
    expected[4:12] = True
    np.testing.assert_array_equal(padded.crop(squares(path, padded)[0])[..., 0] > 100, expected)
    assert (squares(path, Preprocessing(16, 4, "squash", "bilinear", 30)) > 100).all()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_truncated_video_is_not_passed_off_as_a_short_one(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(256, size=(60, 32, 32, 3), dtype=np.uint8)
    path = write_video(tmp_path / f"a.{suffix}", noise, **({"movflags": "faststart"} if suffix == "mp4" else {}))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    for read in (squares, lambda path: probe(Source(path))):
        with pytest.raises(InputError, match=f"a.{suffix}: the video is truncated"):
            read(path)


def test_folders_are_read_in_natural_order_at_their_stated_rate(tmp_path):
    write_frames(tmp_path, ramp(12), "take2_frame{}.PNG", first=1)
    (tmp_path / "._take2_frame1.png").write_text("hidden")
    (tmp_path / "notes.txt").write_text("not an image")
    assert indices(tmp_path) == list(range(12))
    assert indices(tmp_path, folder_fps=60) == list(range(0, 12, 2))


def test_missing_frames_are_named(tmp_path):
    write_frames(tmp_path, ramp(12))
    for number in (0, 3, 7, 8):
        (tmp_path / f"{number}.png").unlink()
    with pytest.raises(InputError, match=r"numbering: 3, 7 to 8$"):
        squares(tmp_path)
    with pytest.raises(InputError, match=r"numbering: 0, 3, 7 to 8$"):
        squares(tmp_path, first_frame=0)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_truncated_image_is_named(tmp_path, suffix):
    write_frames(tmp_path, np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8), "{}." + suffix)
    image = tmp_path / f"1.{suffix}"
    image.write_bytes(image.read_bytes()[: image.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=f"1.{suffix}: the image is truncated"):
        squares(tmp_path)
