"""Loading a config, applying the flags that override it, and checking the result."""

import inspect
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tsr_jax.defaults import default_config, flatten
from tsr_jax.errors import InputError
from tsr_jax.settings.checks import check_values, refuse_unknown
from tsr_jax.settings.overrides import as_flag
from tsr_jax.user_code import blame, load_code

PATH_SETTINGS = ("data.source", "data.dir", "init", "model.code", "model.pretrained_file")


@dataclass(frozen=True)
class Request:
    """A config as the user asked for it."""

    config: ConfigDict
    argument: str  # what followed --config=
    overrides: Mapping[str, Any]  # by dotted name
    bundled_name: str  # empty for a file of the user's own
    chosen: frozenset[str]  # the settings that a flag gives, or that such a file changes from the defaults

    @property
    def name(self) -> str:
        return Path(self.argument).stem

    def changed(self, overrides: Mapping[str, Any]) -> "Request":
        return load_request(self.argument, {**self.overrides, **overrides})

    def command(self, workdir: Path, overrides: Mapping[str, Any]) -> str:
        """The shell command for this job in another directory, with further overrides."""
        flags = [as_flag(name, value) for name, value in {**self.overrides, **overrides}.items()]
        return shlex.join(["tsr", f"--config={self.argument}", f"--workdir={workdir}", *flags])


def _bundled() -> dict[str, Path]:
    # An installed copy carries the configs inside the package; a checkout has them beside it.
    package = Path(__file__).parents[1]
    return {file.stem: file for folder in (package.parent, package) for file in folder.glob("configs/[!_]*.py")}


def _find(argument: str) -> Path:
    if Path(argument).is_file():
        return Path(argument)
    bundled = _bundled()
    name = argument.removeprefix("configs/").removesuffix(".py")
    if name not in bundled:
        raise InputError(f"--config={argument}: no such file, nor one of {', '.join(sorted(bundled))}")
    return bundled[name]


def _changed_from_defaults(config: ConfigDict) -> set[str]:
    defaults = flatten(default_config(config.model.base))
    return {"model.base", *(name for name, value in flatten(config).items() if value != defaults[name])}


def load_request(argument: str, overrides: Mapping[str, Any]) -> Request:
    """`argument` is a config file or the name of a bundled one."""
    file = _find(argument)
    config = default_config()
    config.update(_run_config_file(file, overrides.get("model.base")))
    config.update_from_flattened_dict(dict(overrides))
    for name in PATH_SETTINGS:
        # The shell leaves a ~ after an equals sign alone.
        if config[name].startswith("~"):
            config[name] = str(Path(config[name]).expanduser())
    check_values(flatten(config))
    config.lock()
    if any(file.samefile(bundled) for bundled in _bundled().values()):
        return Request(config, argument, overrides, file.stem, frozenset(overrides))
    return Request(config, argument, overrides, "", frozenset({*overrides, *_changed_from_defaults(config)}))


def _run_config_file(file: Path, base: str | None) -> ConfigDict:
    get_config = load_code(file).get("get_config")
    if get_config is None:
        raise InputError(
            f"{file}: defines no get_config(). To use a manifest: --config=custom --config.data.source=FILE"
        )
    # A base model brings its own recipe, which the other flags may then change.
    takes_base = base is not None and "base" in inspect.signature(get_config).parameters
    try:
        config = get_config(base=base) if takes_base else get_config()
        names = flatten(config)
    except Exception as error:
        raise blame(file, error) from error
    known = flatten(default_config())
    for name in names:
        refuse_unknown(name, known, f"{file}: {name}")
    return config
