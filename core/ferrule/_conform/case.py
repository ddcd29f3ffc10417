"""What a case is, and how it ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from ferrule._core import Device

# "declined" is a case that the plugin left to a decomposition or to the CPU, so it proves nothing.
Status = Literal["passed", "failed", "declined", "skipped"]

Fault = Literal[
    "crash",
    "hang",
    "error",
    "wrong value",
    "lost NaN",
    "unwritten output",
    "stray write",
    "modified input",
    "ignored offset",
    "mishandled strides",
    "mishandled aliasing",
    "missed error",
    "wrong order",
    "leak",
    "race",
]

LOAD = "runtime/load"

# The worker ends after each case of this subject, and must do so with status 0.
EXIT = "runtime/exit"

# No result means anything once a case of one of these has failed.
FOUNDATIONS = ("runtime/copies", "runtime/streams")


class ConformanceError(AssertionError):
    """The plugin broke its contract."""

    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(f"{fault}: {detail}")
        self.fault = fault
        self.detail = detail


class DeclinedError(Exception):
    """The work did not reach the kernel or the engine under test."""


class NotApplicableError(Exception):
    """The case cannot be run on this device or machine."""


def require(condition: object, fault: Fault, detail: str) -> None:
    if not condition:
        raise ConformanceError(fault, detail)


@contextmanager
def blamed_on(fault: Fault, circumstance: str) -> Iterator[None]:
    """For a check that has already passed in easier circumstances."""
    try:
        yield
    except ConformanceError as error:
        raise ConformanceError(fault, f"{circumstance}, {error.detail}") from None


class Case(NamedTuple):
    """One check. Its id is a path, such as kernels/add/float32/strided."""

    id: str
    run: Callable[[Device], None]


def subject_of(case_id: str) -> str:
    """Return the first two parts of an id, such as kernels/add or runtime/copies."""
    return "/".join(case_id.split("/")[:2])


class Result(NamedTuple):
    status: Status
    detail: str = ""
    fault: Fault | None = None
