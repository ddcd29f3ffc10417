"""The records that a profile collects."""

from typing import Literal, NamedTuple

from ferrule._core import DType

Route = Literal["kernel", "decomposition", "fallback", "transfer", "engine"]


class CopyRecord(NamedTuple):
    """One copy between the host and a device."""

    name: str
    start_ns: int
    duration_ns: int
    size: int


class OpRecord(NamedTuple):
    """One op. With the route "fallback", `device` holds its arrays and the CPU did the work."""

    op: str
    device: str
    dtype: DType
    route: Route
    start_ns: int
    duration_ns: int
    bytes_moved: int


OpWithCopies = tuple[OpRecord, list[CopyRecord]]
