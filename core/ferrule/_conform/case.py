"""A test case, its result, and the kinds of fault."""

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

# All other cases rely on these subjects, so a failure in one aborts the run.
PREREQUISITES = ("runtime/copies", "runtime/streams")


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
def reported_as(fault: Fault, circumstance: str) -> Iterator[None]:
    """Relabel a failure as `fault`, for a check that has already passed without `circumstance`."""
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
