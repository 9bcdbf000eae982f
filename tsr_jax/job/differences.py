"""How a job differs from the run that a work directory records."""

from collections.abc import Mapping
from typing import Any

from tsr_jax.job.continuing import recorded_settings

MAX_DIFFERENCES = 20


def setting_changes(record: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    before = recorded_settings(record)
    return [f"{name}: {before[name]!r} -> {now!r}" for name, now in settings.items() if before[name] != now]


def corpus_changes(record: Mapping[str, Any], corpus: Mapping[str, Mapping[str, str]]) -> list[str]:
    """`corpus` is a `CheckedCorpus.fingerprint`."""
    before = record["corpus"]
    changes = [f"{clip} was removed" for clip in before if clip not in corpus]
    for clip, now in corpus.items():
        if clip not in before:
            changes.append(f"{clip} was added")
            continue
        for part, was in before[clip].items():
            if was == now[part]:
                continue
            change = "the video was replaced" if part == "video" else f"{part} {was!r} -> {now[part]!r}"
            changes.append(f"{clip}: {change}")
    return changes


def list_changes(changes: list[str]) -> str:
    lines = changes[:MAX_DIFFERENCES]
    if len(changes) > MAX_DIFFERENCES:
        lines.append(f"and {len(changes) - MAX_DIFFERENCES} more")
    return "\n".join(f"  {line}" for line in lines)
