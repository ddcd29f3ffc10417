"""Times rival implementations in turns, so that a drifting machine affects them all alike."""

import time
import timeit
from collections.abc import Callable, Mapping
from functools import partial

BATCH_SECONDS = 0.002
IDLE_POLL_SECONDS = 0.01
IDLE_POLLS = 100


def wait_until_idle() -> None:
    """Waits for thread pools to stop spinning, which they do for a while after their last job."""
    for _ in range(IDLE_POLLS):
        before = time.process_time()
        time.sleep(IDLE_POLL_SECONDS)
        if time.process_time() - before < IDLE_POLL_SECONDS / 10:
            return


def time_turn(work: Callable[[], object], seconds: float) -> float:
    """Returns the seconds that one call takes, in the fastest of many short batches."""
    wait_until_idle()
    timer = timeit.Timer(work)
    timer.timeit(1)
    calls = 1
    while (best := timer.timeit(calls)) < BATCH_SECONDS:
        calls *= 2
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        best = min(best, timer.timeit(calls))
    return best / calls


def in_turns(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Returns each measure's figure in each round. They take turns to go first."""
    names = list(measures)
    figures: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds):
        first = round_number % len(names)
        for name in names[first:] + names[:first]:
            figures[name].append(measures[name]())
    return figures


def time_interleaved(
    contenders: Mapping[str, Callable[[], object]], rounds: int, turn_seconds: float
) -> dict[str, list[float]]:
    """Returns each contender's seconds per call in each round."""
    turns = {name: partial(time_turn, work, turn_seconds) for name, work in contenders.items()}
    return in_turns(turns, rounds)
