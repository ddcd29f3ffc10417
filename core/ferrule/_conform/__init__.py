"""The conformance suite, which `ferrule conform` runs.

session.py    gives the cases to pytest, in the command's process
supervisor.py starts the worker process, and survives its crashes and hangs
worker.py     loads the plugin, and runs the cases of suite.py one by one
specs/        each op's inputs and oracle
engine/       single nodes and whole graphs
contract/     copies, streams, memory, threads, interop, capture and exit
"""

from ferrule._conform.case import LOAD
from ferrule._conform.environment import drop_users_settings


def reproduce(device: str, case_id: str) -> None:
    """Run one case in this process, where a debugger can follow it. It raises what it finds."""
    drop_users_settings(device)
    from ferrule._conform.suite import Suite

    suite = Suite(device)
    if case_id != LOAD:
        suite.run(case_id)
