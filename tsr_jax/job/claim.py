"""Taking a folder for one job: the lock, and the log in it."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import filelock

from tsr_jax.errors import InputError
from tsr_jax.files import is_remote, read_text, write_atomically
from tsr_jax.hosts import on_leader
from tsr_jax.progress import log


class _LogFile(logging.Handler):
    """Writes the whole log for each line, since a bucket cannot append. A failed write stops the job."""

    def __init__(self, file: Path):
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self.file = file
        self.text = read_text(file) if file.exists() else ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += self.format(record) + "\n"
        write_atomically(self.file, self.text.encode(errors="replace"))


@contextlib.contextmanager
def claim(folder: Path, record_name: str) -> Iterator[None]:
    """Locks a folder that is new or holds `record_name`, and copies the log into it. A bucket has no locks."""
    with contextlib.ExitStack() as held:
        on_leader(_take, folder, record_name, held)
        yield


def _take(folder: Path, record_name: str, held: contextlib.ExitStack) -> None:
    if folder.exists() and not (folder / record_name).exists():
        others = [entry.name for entry in folder.iterdir() if entry.name != "log.txt" and entry.name[0] != "."]
        if others:
            raise InputError(f"{folder}: holds other files, such as {min(others)}. Choose a new folder with --workdir")
    if not is_remote(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held.enter_context(filelock.FileLock(folder / ".lock").acquire(blocking=False))
        except filelock.Timeout:
            raise InputError(f"{folder}: another job is running in this work directory") from None
    handler = _LogFile(folder / "log.txt")
    log.addHandler(handler)
    held.callback(log.removeHandler, handler)
