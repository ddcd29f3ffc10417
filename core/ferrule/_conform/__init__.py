"""The conformance suite, which `ferrule conform` runs.

session.py    runs the cases as pytest items, in the command's process
supervisor.py starts the worker process, and survives its crashes and hangs
worker.py     loads the plugin, and runs the cases of suite.py one by one
kernels.py    the cases for each kernel: a sample of specs/ in each layout of variants.py
op_test.py    runs one op on guarded tensors, and compares it with the oracle
specs/        each op's sample inputs and NumPy oracle
engine/       single nodes and whole graphs
contract/     copies, streams, memory, threads, interop, capture and exit
"""

from ferrule._conform.case import LOAD
from ferrule._conform.environment import clear_user_settings


def reproduce(device: str, case_id: str) -> None:
    """Run one case in this process, where a debugger can follow it. A failure is raised."""
    clear_user_settings(device)
    from ferrule._conform.suite import Suite

    suite = Suite(device)
    if case_id != LOAD:
        suite.run(case_id)
