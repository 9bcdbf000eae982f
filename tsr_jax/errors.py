"""The error that users can act on."""

from collections.abc import Sequence


class InputError(Exception):
    """A fault in a file, a flag or a setting. The command line prints it without a traceback."""


class Stopped(KeyboardInterrupt):
    """Training has saved its state and stopped, on the signal whose number is the argument."""


def raise_faults(subject: str, faults: Sequence[str]) -> None:
    """Reports all faults at once, so that one round of edits can fix them."""
    if faults:
        count = "1 fault" if len(faults) == 1 else f"{len(faults)} faults"
        raise InputError("\n  ".join([f"{subject} has {count}:", *faults]))


def as_input_error(error: InputError | OSError) -> InputError:
    if isinstance(error, OSError) and error.filename:
        return InputError(f"{error.filename}: {error.strerror}")
    return error if isinstance(error, InputError) else InputError(str(error))


def name_some(names: Sequence[str], limit: int = 10) -> str:
    """The first few of `names`, and how many were left out."""
    listing = ", ".join(names[:limit])
    if len(names) > limit:
        listing += f" and {len(names) - limit} more"
    return listing
