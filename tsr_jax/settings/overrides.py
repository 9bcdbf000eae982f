"""Settings as absl flags, such as `--config.stage1.epochs=60`."""

from collections.abc import Sequence
from typing import Any

from absl import flags
from ml_collections import config_flags

from tsr_jax.defaults import default_config, flatten
from tsr_jax.errors import InputError
from tsr_jax.settings.checks import refuse_unknown

EXPECTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a value after an equals sign",
    list: "whole numbers, as in 10,20",
}


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """The values of these flags by dotted name. Where one is repeated, the last counts."""
    defaults = flatten(default_config())
    overrides = {}
    for argument in arguments:
        flag = argument.partition("=")[0]
        name = flag.partition(".")[2]
        refuse_unknown(name, defaults, flag)
        try:
            overrides[name] = _parse(argument, name)
        except (flags.Error, ValueError) as error:
            raise InputError(f"{argument}: expected {EXPECTED[type(defaults[name])]}") from error
    return overrides


def _parse(argument: str, name: str) -> Any:
    """Each flag is parsed alone, since absl would join repeated lists, and would not say which flag is wrong."""
    argv = ["tsr", argument]
    values = flags.FlagValues()
    config = config_flags.DEFINE_config_dict("config", default_config(), flag_values=values, sys_argv=argv)
    values(argv)
    value = config.value[name]
    if value == ("",):
        return ()
    if isinstance(value, tuple) and not all(type(item) is int for item in value):
        raise ValueError("not whole numbers")
    return value


def as_flag(name: str, value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, tuple) else value
    return f"--config.{name}={text}"
