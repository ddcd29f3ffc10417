"""All the cases for one device. This runs in the process that holds the plugin."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from ferrule._base.errors import ArgumentError
from ferrule._conform import kernels
from ferrule._conform.case import Case, subject_of
from ferrule._conform.contract import copies, extensions, lifetime, memory, streams, threads
from ferrule._conform.declarations import declared
from ferrule._conform.engine import graphs, nodes, qdq
from ferrule._conform.inventory import Inventory
from ferrule._core import has_interop
from ferrule._device.devices import resolve
from ferrule._device.fallback import fallback


class Suite:
    def __init__(self, device: str) -> None:
        self.device = resolve(device)
        self._kernels = declared(self.device)
        self._engine_ops = declared(self.device, by_engine=True)
        self._cases_about = cache(self._list_cases_about)

    def inventory(self, ops: list[str]) -> Inventory:
        """List the cases for these ops, or all cases if `ops` is empty."""
        plugin = self.device._plugin
        offers = {
            "streams": plugin.has_streams,
            "engine": plugin.engine_name is not None,
            "capture": plugin.has_capture,
            "interop": has_interop(plugin),
            "custom ops": bool(plugin.custom_ops),
        }
        return Inventory(
            device=str(self.device),
            description=plugin.description,
            extensions=[name for name, offered in offers.items() if offered],
            kernels=[f"{typed_op.op}/{typed_op.label}" for typed_op in self._kernels],
            unchecked_ops=sorted(plugin.custom_ops),
            cases=[case.id for case in self._cases(lambda op: not ops or op in ops)],
        )

    def run(self, case_id: str) -> None:
        case = self._cases_about(subject_of(case_id).partition("/")[2]).get(case_id)
        if case is None:
            raise ArgumentError(f"{self.device} has no case named {case_id!r}")
        with fallback("allow"), np.errstate(all="ignore"):
            case.run(self.device)

    def _list_cases_about(self, topic: str) -> dict[str, Case]:
        """A worker that has been restarted lists only what it is asked for."""
        return {case.id: case for case in self._cases(lambda op: op == topic)}

    def _cases(self, is_wanted: Callable[[str], bool]) -> Iterator[Case]:
        device = self.device
        of_kernels = [typed_op for typed_op in self._kernels if is_wanted(typed_op.op)]
        of_engine = [typed_op for typed_op in self._engine_ops if is_wanted(typed_op.op)]
        yield from streams.event_cases(device)  # Reading back a copy relies on events.
        yield from copies.cases(device)
        yield from streams.cases(device)
        yield from kernels.cases(of_kernels, device)
        yield from nodes.cases(of_engine, device)
        yield from graphs.cases(self._engine_ops)
        yield from qdq.cases(self._engine_ops)
        yield from extensions.cases(self._kernels, device)
        yield from threads.cases(device)
        yield from memory.cases(device)
        yield from memory.leak_cases(device)
        yield from kernels.leak_cases(of_kernels)
        yield from nodes.leak_cases(of_engine)
        yield from lifetime.cases(device)
