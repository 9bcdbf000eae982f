"""Which of a table's columns give a clip's video, glosses, split and so on."""

import re
from collections.abc import Mapping, Sequence

from tsr_jax.errors import InputError

# Other names for each part, without their case, spaces and punctuation. The part's own name goes before these.
SPELLINGS = {
    "video": ("videopath", "videofile", "videoname", "file", "filename", "filepath", "path", "clip"),
    "glosses": ("gloss", "glosssequence", "annotation", "orth"),
    "split": ("set", "subset", "partition"),
    "signer": ("signerid", "speaker", "speakerid", "participant", "participantid"),
    "recording": ("recordingid",),
    "start": ("starttime", "starts", "startsec", "startseconds", "starttimes", "begin", "begintime", "onset"),
    "end": ("endtime", "ends", "endsec", "endseconds", "endtimes", "stop", "stoptime"),
    "crop": (),
}
MILLISECONDS = {"start": ("startms", "starttimems", "beginms"), "end": ("endms", "endtimems", "stopms")}
REQUIRED = ("video", "glosses")
# A column with such a name probably cuts clips out of their videos, so it is never just ignored.
TIME_NAMES = {
    "start": r"start|begin|onset|(time|frame|t)start|firstframe",
    "end": r"end|stop|(time|frame|t)end|lastframe",
}
HOW_TO_MAP = "--config.data.columns (--columns for align, quantize and score)"
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def parse_mapping(text: str) -> dict[str, str]:
    """From `video=clips/{Number}.mp4,glosses=Gloss`, a template for each part. An empty one turns the part off."""
    templates = {}
    for entry in filter(str.strip, text.split(",")):
        part, equals, column = (each.strip() for each in entry.partition("="))
        if not equals or part.lower() not in SPELLINGS:
            raise InputError(f"{entry!r} maps no column. Write PART=COLUMN, with a part from {', '.join(SPELLINGS)}")
        templates[part.lower()] = column if not column or _PLACEHOLDER.search(column) else f"{{{column}}}"
    return templates


class Columns:
    """A header, and for each part that it has a template, such as `clips/{Number}.mp4`."""

    def __init__(self, header: Sequence[str], mapping: Mapping[str, str]):
        self._header = header
        self._names = [_plain(name) for name in header]
        self._mapping = mapping
        self._mapped = _columns_in(mapping)
        templates = {part: mapping[part] if part in mapping else self._guess(part) for part in SPELLINGS}
        self._templates = {part: template for part, template in templates.items() if template}

    def _guess(self, part: str) -> str:
        if part in self._names:
            return f"{{{part}}}"
        found = self._spelt_otherwise(part)
        if not found:
            return ""
        return f"{{{found[0]}}}" + ("e-3" if found[0] in MILLISECONDS.get(part, ()) else "")

    def _spelt_otherwise(self, part: str) -> list[str]:
        spellings = (*SPELLINGS[part], *MILLISECONDS.get(part, ()))
        return [name for name in self._names if name in spellings and name not in self._mapped]

    def is_header(self) -> bool:
        required = {part: self._templates.get(part, "") for part in REQUIRED}
        return all(required.values()) and _columns_in(required) <= set(self._names)

    def ignored(self) -> list[str]:
        used = _columns_in(self._templates)
        return [name for name in self._header if name and _plain(name) not in used]

    def check(self) -> None:
        """Raises an error unless each part has one column, and no stretch of time would be ignored."""
        for name in sorted(_columns_in(self._templates)):
            if name not in self._names:
                raise InputError(f"there is no column {name}, only {', '.join(self._header)}")
            if self._names.count(name) > 1:
                raise InputError(f"the column {name} appears twice")
        for part in sorted(SPELLINGS.keys() - self._mapping.keys() - set(self._names)):
            if len(rivals := self._spelt_otherwise(part)) > 1:
                raise InputError(f"either of {' and '.join(rivals)} may be the {part}. Name one with {HOW_TO_MAP}")
        for part, pattern in TIME_NAMES.items():
            if part == "end" and "start" in self._templates:
                pattern += "|duration"
            suspects = [name for name in self.ignored() if re.match(pattern, _plain(name))]
            if suspects and part not in self._templates and part not in self._mapping:
                raise InputError(
                    f"the column {suspects[0]} may give each clip's {part}. With {HOW_TO_MAP}, give "
                    f'"{part}={suspects[0]}" if it holds that time in seconds, or "{part}=" to ignore it. '
                    "Frame numbers and durations must first be turned into times"
                )

    def read(self, cells: Sequence[str]) -> dict[str, str]:
        """A row's text for each part. It is empty where one of its cells is."""
        by_name = dict(zip(self._names, cells, strict=False))
        row = {}
        for part, template in self._templates.items():
            is_filled = all(by_name.get(name) for name in _columns_in({part: template}))
            row[part] = _PLACEHOLDER.sub(lambda match: by_name[_plain(match[1])], template) if is_filled else ""
        return row


def _columns_in(templates: Mapping[str, str]) -> set[str]:
    return {_plain(name) for template in templates.values() for name in _PLACEHOLDER.findall(template)}
