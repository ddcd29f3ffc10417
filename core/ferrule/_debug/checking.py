"""Checking mode: each launch on a device is repeated on the CPU, until one differs."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ferrule import _core
from ferrule._array.arguments import checked_real
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._base.names import user_path


class Check:
    """The result of `checking`. `calls` counts the kernel and engine calls that it has compared."""

    def __init__(self, folder: Path | None, epsilons: float) -> None:
        self._folder = folder
        self._epsilons = epsilons
        self.calls = 0


DEFAULT_EPSILONS = 100.0

_lock = threading.Lock()
_active: list[Check] = []


def current() -> Check | None:
    return next(iter(_active[-1:]), None)


@contextmanager
def checking(
    *, folder: str | os.PathLike[str] | None = None, epsilons: float = DEFAULT_EPSILONS
) -> Iterator[Check]:
    """Repeat each kernel and engine call of all threads on the CPU, and stop at one that differs.

    The MismatchError names a file in `folder`, or in a temporary one, that has its inputs. Floats
    may differ by so many `epsilons` of their dtype. FERRULE_CHECK=FOLDER checks a whole process.
    """
    if not isinstance(folder, str | os.PathLike | None):
        raise DTypeError(f"checking: folder must be a path, not {type(folder).__name__}")
    if not 0 <= checked_real("checking", "epsilons", epsilons) < math.inf:
        raise ArgumentError(f"checking: epsilons must be finite and not negative, not {epsilons}")
    check = start(folder, epsilons)
    try:
        yield check
    finally:
        with _lock:
            _active.remove(check)
            _core.set_checking(bool(_active))


def start(folder: str | os.PathLike[str] | None, epsilons: float = DEFAULT_EPSILONS) -> Check:
    path = None if folder is None else user_path(folder).absolute()
    with _lock:
        _active.append(check := Check(path, epsilons))
        _core.set_checking(True)
    return check
