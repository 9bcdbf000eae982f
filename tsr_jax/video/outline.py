"""Checking a video before it is read, and finding its size, rate and length."""

import hashlib
from typing import Any, NamedTuple

from tsr_jax.errors import InputError
from tsr_jax.video.container import Packets, clock_origin, nominal_rate, open_video
from tsr_jax.video.frame_folder import list_frames, read_image
from tsr_jax.video.orientation import orientation_of
from tsr_jax.video.source import Source


class Outline(NamedTuple):
    fps: float
    seconds: float
    width: int  # of the upright picture
    height: int
    pixel_aspect: float
    content: str = ""  # a digest of a file's encoded frames
    is_irregular: bool = False  # as in `Footage`


def probe(source: Source) -> Outline:
    """Checks that a whole video opens, decodes and is not cut short, at a small part of the cost of decoding it."""
    if source.path.is_dir():
        frames = list_frames(source)
        height, width, _ = read_image(frames[0]).shape
        return Outline(source.folder_fps, len(frames) / source.folder_fps, width, height, 1.0)
    with open_video(source.path) as (container, stream):
        packets = Packets(source.path, container, stream)
        decoded: list[Any] = []
        stamps = []
        content = hashlib.sha256()
        for packet in packets:
            decoded = decoded or packet.decode()
            if packet.size:
                stamps.append(packet.pts)
                content.update(packet)
        if not decoded:
            raise InputError(f"{source.path}: holds no frame that can be decoded")
        rate = nominal_rate(stream)
        if known := [stamp for stamp in stamps if stamp is not None]:
            seconds = float(max(known) * stream.time_base) - clock_origin(container) + 1 / rate
        else:
            seconds = len(stamps) / rate
        orientation = orientation_of(decoded[0])
        sides = (decoded[0].width, decoded[0].height)
        width, height = sides[::-1] if orientation.transposed else sides
        pixel_aspect = orientation.pixel_aspect(float(stream.sample_aspect_ratio or 1))
        is_irregular = packets.is_irregular or orientation.is_mirror_image
        return Outline(rate, seconds, width, height, pixel_aspect, content.hexdigest()[:20], is_irregular)
