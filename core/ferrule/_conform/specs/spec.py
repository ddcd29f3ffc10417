"""The form of one op's cases and oracle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ferrule._conform.draw import Draw
from ferrule._conform.numerics import Values, Verdict, widened

# The kinds of dtype that an op takes, by NumPy's letters.
ANY = "buifc"
BITS = "bui"
ORDERED = "buif"
INTEGER = "ui"
REAL_NUMBER = "uif"
NUMBER = "uifc"
REAL_FLOAT = "f"
FLOAT = "fc"
COMPLEX = "c"


class Call:
    """The arguments of one op. `given` is what the oracle must know besides, such as a shape."""

    def __init__(
        self, *inputs: Values | None, given: Mapping[str, Any] | None = None, **attrs: Any
    ) -> None:
        self.inputs = list(inputs)
        self.given = given or {}
        self.attrs = attrs


Sample = Callable[[Draw], Call]


@dataclass(frozen=True, eq=False)
class Spec:
    """One op. The oracle gets the inputs in a wider precision, and then attributes by name.

    It raises IndexError where the kernel must fail. The sample named "odd" is also run in each
    layout, and the one named "large" on several threads.
    """

    takes: str
    oracle: Callable[..., Verdict]
    samples: Mapping[str, Sample]
    takes_half: bool = True
    as_stored: bool = False  # The oracle gets the inputs in their own dtype.

    def consult(self, call: Call) -> Verdict:
        inputs = [x if x is None or self.as_stored else widened(x) for x in call.inputs]
        return self.oracle(*inputs, **call.given, **call.attrs)
