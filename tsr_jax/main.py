"""The `tsr` program."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, cast

from tsr_jax import commands
from tsr_jax.errors import InputError, Stopped, as_input_error
from tsr_jax.flags import parse_flags
from tsr_jax.progress import log, log_to_stderr


def main(arguments: Sequence[str] | None = None) -> int:
    flags = parse_flags(sys.argv[1:] if arguments is None else arguments)
    log_to_stderr()
    # Glosses come in any script, whatever the locale.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        flags.run(flags)
    except (InputError, OSError) as error:
        log.error(f"error: {as_input_error(error)}")
        return 1
    except KeyboardInterrupt as stop:
        log.error("Interrupted. Run the same command to continue." if flags.run is commands.job else "Interrupted.")
        number = stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT
        return 128 + number
    return 0


def _skip_stranded_writes(unraisable: Any) -> None:
    """Once one array of a checkpoint cannot be written, TensorStore prints a traceback for each of the others."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def launch() -> None:
    """The `tsr` program. It owns its process, so it may change what a library must leave alone."""
    sys.unraisablehook = _skip_stranded_writes
    # We name a damaged image ourselves.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    # JAX's modules are many objects that live as long as the process. Searching them for garbage as they load, and
    # again at exit, would take a fifth of a short command's time.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    launch()
