"""Running one job on several hosts. All run the same code; the first, the leader, alone touches the work directory."""

import functools
import logging
import os
import pickle
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from tsr_jax.errors import InputError
from tsr_jax.progress import log

_alone = False  # whether the leader is inside a call that the others are waiting for


def connect() -> None:
    """Joins the job's other processes, if the environment says that there are any."""
    count, rank = (os.environ.get(name) for name in ("TSR_PROCESSES", "TSR_PROCESS"))
    if count or os.environ.get("TSR_DISTRIBUTED") == "1" or os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        # JAX's own handler would swallow a SIGTERM that comes outside training.
        jax.config.update("jax_enable_preemption_service", False)
        if count and not (count.isdecimal() and (rank or "").isdecimal() and os.environ.get("JAX_COORDINATOR_ADDRESS")):
            raise InputError("TSR_PROCESSES=COUNT needs TSR_PROCESS=INDEX and JAX_COORDINATOR_ADDRESS=HOST:PORT")
        place: dict[str, Any] = {"num_processes": int(count), "process_id": int(rank or 0)} if count else {}
        jax.distributed.initialize(**place)
        if not is_leader():
            log.setLevel(logging.ERROR)


def is_leader() -> bool:
    return jax.process_index() == 0


def _words(value: Any) -> np.ndarray:
    data = pickle.dumps(value)
    return np.frombuffer(data + bytes(-len(data) % 4), np.uint32)


def gather[T](value: T) -> list[T]:
    """Every host's value, on every host. All must call this together."""
    if jax.process_count() == 1:
        return [value]
    words = _words(value)
    longest = multihost_utils.process_allgather(np.int32(len(words))).max()
    # A power of two, so that few sizes are compiled.
    padded = np.pad(words, (0, 2 ** int(longest).bit_length() - len(words)))
    return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def on_leader[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Makes the leader alone run `function`, and gives every host its result or error. All must call it."""

    @functools.wraps(function)
    def shared(*args: P.args, **kwargs: P.kwargs) -> T:
        global _alone
        if _alone or jax.process_count() == 1:
            return function(*args, **kwargs)
        outcome: Any = None
        try:
            _alone = True
            outcome = function(*args, **kwargs) if is_leader() else None
        except (InputError, OSError) as error:
            outcome = error
        finally:
            _alone = False
        words = _words(outcome)
        size = int(multihost_utils.broadcast_one_to_all(np.int32(len(words))))
        words = multihost_utils.broadcast_one_to_all(words if is_leader() else np.zeros(size, np.uint32))
        outcome = pickle.loads(words.tobytes())
        if isinstance(outcome, InputError | OSError):
            raise outcome
        return outcome

    return shared
