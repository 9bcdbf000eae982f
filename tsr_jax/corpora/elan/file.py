"""One ELAN file: its tiers with every time resolved, and its links to videos."""

import os
import re
import tempfile
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from pympi import Eaf

from tsr_jax.errors import InputError
from tsr_jax.files import is_url

MAX_BYTES = 50 * 2**20
_SCHEMA_LOCATION = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
_AUDIO_SUFFIXES = (".wav", ".mp3", ".m4a", ".aif", ".aiff", ".flac")


class Annotation(NamedTuple):
    start: int  # milliseconds on the file's timeline
    end: int
    text: str


class Video(NamedTuple):
    name: str
    path: Path | None  # None if it is not on this disk
    time_origin: int  # the millisecond of the video at which the file's timeline starts


class ElanFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._eaf = _parse(path)
        self.tiers: list[str] = list(self._eaf.tiers)

    def participant(self, tier: str) -> str:
        """Whose tier it is. A dependent tier that names nobody belongs to its parent's participant."""
        names = (_tidy(self._eaf.tiers[name][2].get("PARTICIPANT", "")) for name in self._lineage(tier))
        return next(filter(None, names), "")

    def ancestors(self, tier: str) -> set[str]:
        """The tiers that it depends on."""
        return set(self._lineage(tier)[1:])

    def annotations(self, tier: str) -> list[Annotation]:
        """In order of time. Subdivisions with no times of their own share their parent's span equally, as in ELAN."""
        times = {slot: time for slot, time in self._eaf.timeslots.items() if time is not None}
        found: dict[str, Annotation] = {}
        for name in reversed(self._lineage(tier)):
            aligned, referring = self._eaf.tiers[name][:2]
            found = _divide_parents(referring, found) if referring else _place_on_slots(aligned, times)
            if lost := (aligned.keys() | referring.keys()) - found.keys():
                raise InputError(f"{self.path}, tier {name}: annotation {min(lost)} has no time, or ends too early")
        return sorted(found.values(), key=lambda annotation: annotation.start)

    def videos(self) -> list[Video]:
        videos = []
        for link in self._eaf.media_descriptors:
            relative = _with_slashes(link.get("RELATIVE_MEDIA_URL", ""))
            absolute = _with_slashes(link.get("MEDIA_URL", ""))
            name = unquote((relative or absolute).rpartition("/")[2])
            if link.get("MIME_TYPE", "").startswith("audio") or name.lower().endswith(_AUDIO_SUFFIXES):
                continue
            origin = link.get("TIME_ORIGIN", "0")
            if not re.fullmatch(r"[-+]?\d{1,12}", origin):
                raise InputError(f"{self.path}: the TIME_ORIGIN of {name} is {origin!r}, not whole milliseconds")
            videos.append(Video(name, _locate(self.path.parent, relative, absolute), int(origin)))
        return videos

    def _lineage(self, tier: str) -> list[str]:
        """The tier, its parent, and so on."""
        lineage = [tier]
        while parent := self._eaf.tiers[lineage[-1]][2].get("PARENT_REF"):
            if parent in lineage or parent not in self._eaf.tiers:
                raise InputError(f"{self.path}, tier {lineage[-1]}: its parent {parent} is missing or depends on it")
            lineage.append(parent)
        return lineage


def _parse(path: Path) -> Eaf:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MB for an ELAN file")
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}, line {error.position[0]}: damaged XML ({ErrorString(error.code)})") from error
    except (LookupError, ValueError) as error:
        raise InputError(f"{path}, line 1: its encoding cannot be read ({error}). Save it as UTF-8") from error
    if root.tag != "ANNOTATION_DOCUMENT":
        raise InputError(f"{path}: not an ELAN file; it starts with <{root.tag}>")
    # pympi fails on valid files that omit an optional attribute, such as a licence's URL, so it gets only what we use.
    needed = ElementTree.Element(root.tag, {_SCHEMA_LOCATION: ""})
    ElementTree.SubElement(needed, "HEADER").extend(root.findall("HEADER/MEDIA_DESCRIPTOR"))
    needed.extend(root.findall("TIME_ORDER") + root.findall("TIER"))
    with tempfile.TemporaryDirectory() as scratch:
        try:
            copy = Path(scratch, "needed.eaf")
            ElementTree.ElementTree(needed).write(copy, encoding="utf-8")
            return Eaf(copy, suppress_version_warning=True)
        except KeyError as error:
            raise InputError(f"{path}: damaged ELAN file; an element lacks the attribute {error}") from error
        except (IndexError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: damaged ELAN file; a time, id or value is malformed ({error})") from error


def _with_slashes(url: str) -> str:
    return url.replace("\\", "/").rstrip("/")


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _place_on_slots(aligned: dict[str, tuple], times: dict[str, int]) -> dict[str, Annotation]:
    """Also adds to `times` the slots that had none, since a dependent tier may use them."""
    following = {first: second for first, second, *_ in aligned.values()}
    for first in [slot for slot in following if slot in times]:
        chain = [following.pop(first)]
        while chain[-1] not in times and chain[-1] in following:
            chain.append(following.pop(chain[-1]))
        if chain[-1] in times:
            start = times[first]
            length = times[chain[-1]] - times[first]
            times.update({slot: start + length * number // len(chain) for number, slot in enumerate(chain, start=1)})
    return {
        key: Annotation(times[first], times[second], _tidy(text))
        for key, (first, second, text, _) in aligned.items()
        if first in times and second in times and times[first] <= times[second]
    }


def _divide_parents(referring: dict[str, tuple], parents: dict[str, Annotation]) -> dict[str, Annotation]:
    following: dict[str, dict[str | None, str]] = defaultdict(dict)
    for key, (parent, _, previous, _) in referring.items():
        following[parent][previous] = key
    found = {}
    for parent in [key for key in following if key in parents]:
        (start, end, _) = parents[parent]
        siblings = following[parent]
        cuts = [start + (end - start) * number // len(siblings) for number in range(len(siblings) + 1)]
        child = siblings.get(None)
        number = 0
        while child:
            found[child] = Annotation(cuts[number], cuts[number + 1], _tidy(referring[child][1]))
            child = siblings.get(child)
            number = number + 1
    return found


def _locate(folder: Path, relative: str, absolute: str) -> Path | None:
    """Tries the relative link, the absolute one, and then the video's name beside the file."""
    # Only the last part of a link to another host is used.
    local = [re.sub(r"^file:(//(localhost)?(?=/))?(/(?=[A-Za-z]:))?", "", url) for url in (relative, absolute)]
    links = [link for link in local if not (is_url(link) or link.startswith("//"))]
    for link in filter(None, links + [link.rpartition("/")[2] for link in local]):
        # Some programs percent-encode their links and some do not.
        for spelling in (link, unquote(link, errors="surrogateescape")):
            # Path.exists raises on a folder that we may not enter, such as another user's home.
            if os.path.exists(folder / spelling):  # noqa: PTH110
                return (folder / spelling).resolve()
    return None
