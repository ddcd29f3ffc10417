"""NumPy dtype helpers, and the comparison of a result with an oracle's, within a tolerance."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule._conform.case import ConformanceError, Fault

Values = NDArray[Any]
NumPyDType = np.dtype[Any]
Shape = tuple[int, ...]


def kind_of(dtype: NumPyDType) -> str:
    """Return one of "buifc". NumPy itself does not count bfloat16 as a float."""
    return "f" if dtype.kind == "V" else dtype.kind


def is_inexact(dtype: NumPyDType) -> bool:
    return kind_of(dtype) in "fc"


def finfo(dtype: NumPyDType) -> Any:
    if dtype.kind != "V":
        return np.finfo(dtype)
    import ml_dtypes  # It is slow to load, and a worker may be started many times.

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def real_of(dtype: NumPyDType) -> NumPyDType:
    return np.zeros(0, dtype).real.dtype


def complex_of(dtype: NumPyDType) -> NumPyDType:
    return np.result_type(dtype, np.complex64)


def widened(values: Values) -> Values:
    """Upcast floats to a higher precision. Integers keep their dtype, so that they wrap around."""
    if not is_inexact(values.dtype):
        return values
    real = np.dtype(np.longdouble if finfo(values.dtype).bits == 64 else np.float64)
    return values.astype(complex_of(real) if values.dtype.kind == "c" else real)


def ulp(values: Values, dtype: NumPyDType) -> Values:
    """Return the distance between neighbouring numbers of `dtype`, at each of these magnitudes."""
    limits = finfo(dtype)
    size = np.clip(np.abs(values), float(limits.tiny), float(limits.max))
    return np.asarray(np.ldexp(np.ones_like(size), np.frexp(size)[1] - 1 - limits.nmant))


def rounded(values: Values, dtype: NumPyDType) -> Values:
    """Round to a float dtype in one step, with ties to even. NumPy may round twice."""
    if values.dtype.kind == "c":
        return values.astype(dtype)
    exact = values.astype(np.longdouble)
    step = ulp(np.nan_to_num(exact), dtype)
    return np.asarray(np.rint(exact / step) * step).astype(np.float64).astype(dtype)


class Reference(Protocol):
    """An oracle's result: the shape and dtype of each output, and a check of their values."""

    def shapes_and_dtypes(self, dtype: NumPyDType) -> list[tuple[Shape, NumPyDType]]: ...

    def check(self, outputs: list[Values]) -> None: ...


class MismatchError(ConformanceError):
    """`wrong` is a mask of the differing elements, and `position` is the index of the first."""

    def __init__(self, fault: Fault, detail: str, wrong: Values, position: Shape) -> None:
        super().__init__(fault, detail)
        self.wrong = wrong
        self.position = position


@dataclass(frozen=True)
class Expected:
    """One output. With no tolerance, a float must be `value` rounded to nearest."""

    value: ArrayLike
    ulps: ArrayLike = 0
    atol: ArrayLike = 0  # An absolute tolerance, in units of the dtype's epsilon.
    sum_atol: ArrayLike = 0  # The same for sums, where 16-bit floats accumulate in float32.
    signed_zeros: bool = False
    unspecified: ArrayLike = False  # Marks the elements that may hold anything.
    dtype: NumPyDType | None = None  # If it is neither the op's dtype nor that of `value`.

    def shapes_and_dtypes(self, dtype: NumPyDType) -> list[tuple[Shape, NumPyDType]]:
        value = np.asarray(self.value)
        if is_inexact(value.dtype):
            dtype = complex_of(dtype) if value.dtype.kind == "c" else real_of(dtype)
        return [(value.shape, self.dtype or (dtype if is_inexact(value.dtype) else value.dtype))]

    def check(self, outputs: list[Values], name: str = "out") -> None:
        (actual,) = outputs
        exact = np.asarray(self.value)
        if actual.shape != exact.shape:
            raise ConformanceError(
                "wrong value", f"{name} has shape {actual.shape}, not {exact.shape}"
            )
        if is_inexact(actual.dtype):
            tolerance = self._tolerance(exact, actual.dtype)
            right = self._agree(actual, exact, tolerance)
        else:
            # A bool must be the byte 0 or 1.
            actual = actual.view(np.uint8) if actual.dtype == bool else actual
            tolerance, right = np.zeros(()), actual == exact
        wrong = np.asarray(~right & ~np.asarray(self.unspecified))
        if wrong.any():
            raise _mismatch(name, actual, exact, np.broadcast_to(tolerance, wrong.shape), wrong)

    def _tolerance(self, exact: Values, dtype: NumPyDType) -> Values:
        if not (np.any(self.ulps) or np.any(self.atol) or np.any(self.sum_atol)):
            return np.zeros(())
        eps = float(finfo(dtype).eps)
        oracle_ulps = 4 * float(np.finfo(exact.dtype).eps) / eps
        spread = np.multiply(self.atol, eps) + np.multiply(self.sum_atol, min(eps, 2**-23))
        near = np.add(self.ulps, oracle_ulps) * ulp(np.nan_to_num(exact), dtype)
        return np.asarray(np.nan_to_num(near, posinf=0) + np.nan_to_num(spread, posinf=0))

    def _agree(self, actual: Values, exact: Values, tolerance: Values) -> Values:
        wide = widened(actual)
        nearest = exact.astype(actual.dtype) if tolerance.any() else rounded(exact, actual.dtype)
        if actual.dtype.kind == "c":
            # C99 itself lets a complex infinity have a NaN part.
            same = (actual == nearest) | (~np.isfinite(actual) & ~np.isfinite(nearest))
            return np.asarray(same | (np.abs(wide - exact) <= tolerance))
        same = (actual == nearest) | (np.isnan(wide) & np.isnan(exact))
        # Infinity is the number after the largest, so a result within tolerance may overflow.
        largest = finfo(actual.dtype).max.astype(wide.dtype)
        beyond = np.clip(wide, -largest, largest) + np.sign(wide) * np.isinf(wide) * ulp(
            largest, actual.dtype
        )
        right = same | (np.abs(beyond - exact) <= tolerance)
        if self.signed_zeros:
            right &= (exact != 0) | ((wide == 0) & (np.signbit(wide) == np.signbit(exact)))
        return np.asarray(right)


class Several:
    """The outputs of an op that has more than one, by name and in order."""

    def __init__(self, **outputs: Expected) -> None:
        self._outputs = outputs

    def shapes_and_dtypes(self, dtype: NumPyDType) -> list[tuple[Shape, NumPyDType]]:
        return [output.shapes_and_dtypes(dtype)[0] for output in self._outputs.values()]

    def check(self, outputs: list[Values]) -> None:
        for (name, expected), actual in zip(self._outputs.items(), outputs, strict=True):
            expected.check([actual], name)


def _mismatch(
    name: str, actual: Values, exact: Values, tolerance: Values, wrong: Values
) -> MismatchError:
    position = tuple(map(int, np.argwhere(wrong)[0]))
    expected = exact[position]
    inexact = is_inexact(actual.dtype)
    detail = f"{name}{list(position)} is {actual[position]!s}, not "
    detail += str(np.asarray(expected).astype(actual.dtype))
    if tolerance[position] > 0 and np.isfinite(expected):
        detail += f" give or take {float(tolerance[position]):.2g}"
    detail += f" (wrong: {np.count_nonzero(wrong)} of {wrong.size})"
    lost_nan = inexact and np.isnan(exact[wrong]).all()
    return MismatchError("lost NaN" if lost_nan else "wrong value", detail, wrong, position)
