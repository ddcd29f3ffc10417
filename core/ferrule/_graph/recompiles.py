"""Keeps track of what new shapes cost: retraces, and the time that engines spend compiling."""

import warnings
from collections import Counter
from collections.abc import Iterator

from ferrule import _core
from ferrule._base.errors import EngineWarning
from ferrule._base.tracing import users_frame

SLOW_SECONDS = 0.2  # For an engine to compile one plan.

_SLOW_REPEATS = 3
_MAX_PLACES = 64
_ADVICE = (
    "pad the inputs to a few lengths, as the option buckets= of ferrule.onnx.load does for a model"
)


class Executables:
    """What engines have compiled for one function, or for all the segments of one model.

    It expects to compile for `shape_count` shapes. `advice` ends its warning about more.
    """

    def __init__(self, shape_count: int = 1, advice: str = _ADVICE) -> None:
        self.cache = _core.ExecutableCache()
        self._most_slow_plans = shape_count + _SLOW_REPEATS
        self._advice: str | None = advice

    def warn_once_if_slow(self, slow_plans: int, seconds: float) -> None:
        if slow_plans >= self._most_slow_plans and self._advice:
            advice, self._advice = self._advice, None
            warnings.warn(
                f"the engine has compiled this for {slow_plans} different shapes, the last time "
                f"for {seconds:.1f} s; {advice}",
                EngineWarning,
                stacklevel=users_frame()[1],
            )


class Retraces:
    """Counts the guards that failed, by the place that relied on them."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._conditions: dict[str, str] = {}

    def add(self, condition: str, place: str) -> None:
        if place in self._counts or len(self._counts) < _MAX_PLACES:
            self._counts[place] += 1
            self._conditions[place] = condition

    def __iter__(self) -> Iterator[tuple[str, int, str]]:
        """Each place, its count and the condition that failed last. The commonest is first."""
        return ((place, n, self._conditions[place]) for place, n in self._counts.most_common())
