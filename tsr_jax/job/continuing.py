"""Keeping a run on the settings that it started with, whatever later releases add or change."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ml_collections import ConfigDict

from tsr_jax.defaults import flatten
from tsr_jax.progress import log
from tsr_jax.settings.request import Request

# Each setting that the first release lacked, with the value that does what that release did.
BEFORE_ADDED = {
    **dict.fromkeys(
        ("augment.scale", "augment.rotation", "augment.shift", "augment.brightness", "augment.contrast"), 0.0
    ),
    **dict.fromkeys(("stage1.epoch_frames", "stage2.epoch_frames", "stage1.warmup_epochs", "stage2.warmup_epochs"), 0),
    **dict.fromkeys(("stage1.optimiser", "stage2.optimiser"), "adam"),
    **dict.fromkeys(("stage1.decay", "stage2.decay"), "steps"),
    "data.reframe": False,
    "data.columns": "",
    "data.gloss_separator": "",
    "model.keep_glosses": False,
    "model.frozen_stages": 0,
    "model.frozen_statistics": False,
    "stage1.extractor_rate": 1.0,
}
# These say where files are, how they are laid out, or how to use the machine. They follow the command, not the run.
OF_THE_MACHINE = {
    "data.source",
    "data.dir",
    "model.pretrained_file",
    "data.columns",
    "data.gloss_separator",
    "data.gloss_tiers",
    "data.workers",
    "data.max_seconds",
    "save_minutes",
    "stage1.shapes",
    "stage2.shapes",
    "stage1.remat",
}
# A run records what these files hold, and not their paths.
RECORDED_BY_CONTENT = {"init", "model.code"}


def recorded_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of the run that a `run.json` records."""
    return BEFORE_ADDED | record["settings"]


def as_started(request: Request, record: Mapping[str, Any]) -> Request:
    """The request, with the run's own value for each setting that the user has left to the defaults, then and now.

    A setting that the user did choose stays as it is, so that a change to it is refused.
    """
    # The first release recorded neither the config nor the choices.
    if not record or record.get("config", request.bundled_name) != request.bundled_name:
        return request
    chosen = request.chosen.union(record.get("chosen", ()))
    now = flatten(request.config)
    kept = {
        name: value
        for name, value in recorded_settings(record).items()
        if name not in chosen | OF_THE_MACHINE | RECORDED_BY_CONTENT and now.get(name, value) != value
    }
    if not kept:
        return request
    listing = ", ".join(f"{name}={value}" for name, value in sorted(kept.items()))
    log.info(f"This run keeps what it started with, where the config's defaults now differ: {listing}")
    config = ConfigDict(request.config.to_dict())
    for name, value in kept.items():
        config.update_from_flattened_dict({name: tuple(value) if isinstance(value, list) else value})
    return replace(request, config=config.lock())


def recorded_splits(record: Mapping[str, Any], data: ConfigDict) -> dict[str, str]:
    """The splits of a run's clips by id, unless other shares are now asked for."""
    if not record or any(record["settings"][f"data.{name}"] != data[name] for name in ("dev_share", "test_share")):
        return {}
    return {clip: entry["split"] for clip, entry in record["corpus"].items()}
