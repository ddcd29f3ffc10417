"""`Spec`: one op's dtypes, sample inputs and oracle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import NumPyDType, Reference, Values, widened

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
    """The inputs and attributes of one call. `oracle_args`, such as a shape, go to the oracle."""

    def __init__(
        self, *inputs: Values | None, oracle_args: Mapping[str, Any] | None = None, **attrs: Any
    ) -> None:
        self.inputs = list(inputs)
        self.oracle_args = oracle_args or {}
        self.attrs = attrs


Sample = Callable[[InputGenerator], Call]


@dataclass(frozen=True, eq=False)
class Spec:
    """One op. The oracle gets the inputs in a wider precision, and then attributes by name.

    It raises IndexError where the kernel must fail. The sample named "odd" is also run in each
    layout, and the one named "large" on several threads.
    """

    kinds: str
    oracle: Callable[..., Reference]
    samples: Mapping[str, Sample]
    supports_half: bool = True
    keeps_dtype: bool = False  # The oracle gets the inputs in their own dtype.
    # For an op with more dtypes than T, or with only some of its kinds. Given T and all that a
    # kernel declares, it returns a Spec for each combination to try, by a label such as int8-uint8.
    overloads: Callable[[NumPyDType, Sequence[NumPyDType]], Mapping[str, "Spec"]] | None = None

    def run_oracle(self, call: Call) -> Reference:
        inputs = [x if x is None or self.keeps_dtype else widened(x) for x in call.inputs]
        return self.oracle(*inputs, **call.oracle_args, **call.attrs)
