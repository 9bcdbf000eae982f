"""Running one job on several hosts. All run the same code; the first, the leader, alone touches the work directory.

Hosts wait for each other in `gather` and `on_leader`, so all must make the same calls to them in the same order.
"""

import contextlib
import logging
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from tsr_jax.errors import InputError
from tsr_jax.progress import log

_is_in_leader_call = False


def connect() -> None:
    """Joins the job's other processes, if the environment says that there are any."""
    count = os.environ.get("TSR_PROCESSES", "")
    index = os.environ.get("TSR_PROCESS", "")
    is_under_slurm = os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    if not (count or is_under_slurm or os.environ.get("TSR_DISTRIBUTED") == "1"):
        return
    # JAX's own handler would swallow a SIGTERM that comes outside training.
    jax.config.update("jax_enable_preemption_service", False)
    if not count:
        jax.distributed.initialize()
    elif count.isdecimal() and index.isdecimal() and os.environ.get("JAX_COORDINATOR_ADDRESS"):
        jax.distributed.initialize(num_processes=int(count), process_id=int(index))
    else:
        raise InputError("TSR_PROCESSES=COUNT needs TSR_PROCESS=INDEX and JAX_COORDINATOR_ADDRESS=HOST:PORT")
    if not is_leader():
        log.setLevel(logging.ERROR)


def is_leader() -> bool:
    return jax.process_index() == 0


def _words(value: Any) -> np.ndarray:
    data = pickle.dumps(value)
    return np.frombuffer(data + bytes(-len(data) % 4), np.uint32)


def gather[T](value: T) -> list[T]:
    """Every host's value, on every host."""
    _refuse_nesting()
    if jax.process_count() == 1:
        return [value]
    words = _words(value)
    longest = multihost_utils.process_allgather(np.int32(len(words))).max()
    # A power of two, so that few sizes are compiled.
    padded = np.pad(words, (0, 2 ** int(longest).bit_length() - len(words)))
    return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def on_leader[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Has the leader alone call `function`, and gives every host its result or raises its error on every host."""
    _refuse_nesting()
    if jax.process_count() == 1:
        with _in_leader_call():
            return function(*args, **kwargs)
    outcome: Any = None
    if is_leader():
        try:
            with _in_leader_call():
                outcome = function(*args, **kwargs)
        except (InputError, OSError) as error:
            outcome = error
    outcome = _broadcast(outcome)
    if isinstance(outcome, InputError | OSError):
        raise outcome
    return outcome


def _broadcast(value: Any) -> Any:
    """The leader's value."""
    words = _words(value)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(words))))
    if not is_leader():
        words = np.zeros(size, np.uint32)
    return pickle.loads(multihost_utils.broadcast_one_to_all(words).tobytes())


@contextlib.contextmanager
def _in_leader_call() -> Iterator[None]:
    global _is_in_leader_call
    _is_in_leader_call = True
    try:
        yield
    finally:
        _is_in_leader_call = False


def _refuse_nesting() -> None:
    """This fails on one host too, where the mistake would otherwise go unseen."""
    if _is_in_leader_call:
        raise RuntimeError("The leader would wait for hosts that are waiting for it")
