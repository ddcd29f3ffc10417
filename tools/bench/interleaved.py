"""Times rival implementations in turns, so that a drifting machine affects them all alike."""

import statistics
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

TURN_SECONDS = 0.1
BATCH_SECONDS = 0.002
IDLE_POLL_SECONDS = 0.02
IDLE_POLLS = 50


@dataclass(frozen=True)
class Ratio:
    """One contender's time over its rival's: the median of the rounds, and their range."""

    median: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, ours: Sequence[float], theirs: Sequence[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        return cls(statistics.median(ratios), min(ratios), max(ratios))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.lowest:.2f} to {self.highest:.2f})"

    def verdict(self, target: float) -> str:
        return f"{target}: {'met' if self.median <= target else 'MISSED'}"


def format_time(rounds: Sequence[float] | None) -> str:
    if rounds is None:
        return ""
    seconds = statistics.median(rounds)
    return f"{seconds * 1e6:.2f} us" if seconds < 1e-4 else f"{seconds * 1e3:.2f} ms"


def wait_until_idle() -> None:
    """Waits for thread pools to stop spinning, which they do for a while after their last job."""
    for _ in range(IDLE_POLLS):
        before = time.process_time()
        time.sleep(IDLE_POLL_SECONDS)
        if time.process_time() - before < IDLE_POLL_SECONDS / 10:
            return


def time_turn(work: Callable[[], object]) -> float:
    """Returns the seconds that one call takes, in the fastest of many short batches."""
    timer = timeit.Timer(work)
    timer.timeit(1)
    calls = 1
    while (best := timer.timeit(calls)) < BATCH_SECONDS:
        calls *= 2
    deadline = time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < deadline:
        best = min(best, timer.timeit(calls))
    return best / calls


def time_interleaved(
    contenders: Mapping[str, Callable[[], object]], rounds: int
) -> dict[str, list[float]]:
    """Returns each contender's seconds per call in each round. They take turns to go first."""
    names = list(contenders)
    times: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds):
        first = round_number % len(names)
        for name in names[first:] + names[:first]:
            wait_until_idle()
            times[name].append(time_turn(contenders[name]))
    return times
