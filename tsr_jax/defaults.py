"""Every setting, with the values that the configs start from. docs/configuration.md describes them."""

from typing import Any

from ml_collections import ConfigDict

# What it takes for a model to read a signer who stands elsewhere, or in other light.
CAMERA_AUGMENTATION = {"scale": 0.3, "rotation": 11.0, "shift": 0.125, "brightness": 0.15, "contrast": 0.5}


def _stage(epochs: int, decay_epochs: tuple[int, ...]) -> dict[str, object]:
    return {
        "epochs": epochs,
        "epoch_frames": 0,
        "batch_size": 2,
        "optimiser": "adam",
        "learning_rate": 1e-4,
        "weight_decay": 1e-4,
        "warmup_epochs": 0,
        "decay": "steps",
        "decay_epochs": decay_epochs,
        "decay_factor": 0.2,
        "save_every": 1,
        "shapes": 12,
    }


def default_config(base: str = "vac") -> ConfigDict:
    """The published recipe of the base model, on a manifest: with joined clips, and no mirroring or squashing."""
    mstnet = base.startswith("mstnet")
    stage1 = _stage(85, (45, 65)) if mstnet else _stage(40, (20, 35))
    return ConfigDict(
        {
            "seed": 0,
            "factor": 3,
            "init": "",
            "precision": "auto",
            "beam_width": 10,
            "save_minutes": 10.0,
            "data": {
                "source": "",
                "reader": "manifest",
                "columns": "",
                "gloss_separator": "",
                "gloss_tiers": "glosses",
                "sentence_tier": "",
                "pause": 0.0,
                "dir": "runs/prepared",
                "size": 224,
                "margin": 32,
                "fit": "pad",
                "reframe": True,
                "interpolation": "area",
                "fps": 0.0,
                "max_fps": 30.0,
                "folder_fps": 25.0,
                "max_seconds": 60.0,
                "dev_share": 0.1,
                "test_share": 0.1,
                "workers": 0,
            },
            "augment": {"flip": 0.0, "stretch": 0.2, "min_frames": 1, "max_frames": 0, "multiple": 1}
            | dict.fromkeys(CAMERA_AUGMENTATION, 0.0),
            "model": {
                "base": base,
                "extractor": "resnet34" if mstnet else "resnet18",
                "width": 512 if base == "cnn_bilstm" else 1024,
                "dropout": 0.3,
                "pretrained": True,
                "pretrained_file": "",
                "keep_glosses": True,
                "frozen_stages": 0,
                "frozen_statistics": False,
                "code": "",
            },
            "loss": {
                "distillation": 25.0 if base in ("vac", "vac_zhu") else 0.0,
                "per_label": base not in ("vac", "smkd"),
            },
            "stage1": {
                **stage1,
                "gradient_share": 0.5 if mstnet else 1.0,
                "remat": mstnet,
                "join": 2,
                "factor": 1,
                "extractor_rate": 1.0,
            },
            "stage2": {
                **_stage(30, (10, 20)),
                "method": "tsrnet",
                "max_factor": 16,
                "sampling": "proportional",
                "loss": "ctc",
                "block": "depthwise",
                "initial_detail": 1.0,
            },
        }
    )


def paper_config(reader: str, base: str) -> ConfigDict:
    """The paper's recipe on an official release."""
    config = default_config(base)
    config.data.reader = reader
    config.data.fit = "squash"
    config.data.interpolation = "lanczos" if base in ("vac", "smkd") else "bilinear"
    config.data.dev_share = 0.0
    config.stage1.join = 1
    config.augment.flip = 0.5
    config.augment.multiple = 4
    if reader.startswith("phoenix"):
        config.augment.min_frames = 32
        config.augment.max_frames = 230
    return config


def flatten(config: ConfigDict) -> dict[str, Any]:
    """The settings by dotted name, as JSON would hold them."""
    flat = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            flat.update({f"{name}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[name] = list(value) if isinstance(value, tuple) else value
    return flat
