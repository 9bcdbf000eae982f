"""Sharing a store between jobs: on one file system by a lock, and in a bucket by a lease and a copy on each machine."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from tsr_jax.files import write_atomically
from tsr_jax.parallel import in_order
from tsr_jax.progress import log, progress_bar

LEASE_SECONDS = 90.0


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Waits until no other job on this file system is preparing `folder`."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(f"{folder}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.info(f"Waiting for another job to finish preparing {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def mirror(remote: Path, local: Path, prepare: Callable[[], None]) -> None:
    """Makes the store whole in both places, by a copy if either has it, and else by `prepare`, which fills `local`."""
    lease = remote.parent / f"{remote.name}.lease"
    if _is_held(lease):
        log.info(f"Waiting for another job to finish preparing {remote}")
    while _is_held(lease) and not (remote / "index.json").exists():
        time.sleep(LEASE_SECONDS / 18)
    if not (remote / "index.json").exists():
        with _holding(lease):
            prepare()
            _copy(local, remote)
    elif not (local / "index.json").exists():
        _copy(remote, local)


def _is_held(lease: Path) -> bool:
    try:
        return time.time() < float(lease.read_text())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _holding(lease: Path) -> Iterator[None]:
    """A bucket has no locks. Jobs that start at the same moment both prepare, and upload the same files."""
    done = threading.Event()

    def renew() -> None:
        write_atomically(lease, str(time.time() + LEASE_SECONDS))

    def keep_renewing() -> None:
        while not done.wait(LEASE_SECONDS / 3):
            renew()

    renew()
    renewing = threading.Thread(target=keep_renewing, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        done.set()
        renewing.join()
        lease.unlink(missing_ok=True)


def _copy(source: Path, target: Path) -> None:
    """`index.json` goes last, since it marks a store as whole."""

    def copy(name: str) -> None:
        write_atomically(target / name, (source / name).read_bytes())

    names = [file.name for file in source.iterdir() if file.name != "index.json" and file.name[0] != "."]
    for _ in progress_bar(in_order(copy, names, workers=2), f"Copying to {target}", "file", total=len(names)):
        pass
    copy("index.json")
