"""Progress bars and log lines, both on stderr."""

import io
import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("tsr_jax")


def progress_bar(items: Iterable[Any] | None, description: str, unit: str, **options: Any) -> tqdm:
    options["disable"] = log.level > logging.INFO
    if sys.stderr.isatty():
        return tqdm(items, description, unit=unit, leave=False, delay=0.5, **options)
    # A log file would keep every redraw, so it gets a whole line once a minute.
    return tqdm(items, description, unit=unit, file=_AsLines(), mininterval=60, maxinterval=120, delay=60, **options)


class _AsLines(io.StringIO):
    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)
        return len(text)


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if sys.stderr.isatty():
            tqdm.write(self.format(record), file=sys.stderr)
        else:
            print(self.format(record), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    log.handlers = [_AboveBars()]
    log.setLevel(logging.INFO)
    log.propagate = False
