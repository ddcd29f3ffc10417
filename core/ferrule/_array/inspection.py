"""Questions about dtypes, devices and the namespace itself."""

from dataclasses import dataclass
from functools import reduce

from ferrule import _core
from ferrule._array.arguments import Number
from ferrule._base.dtypes import (
    HALF_FLOATS,
    checked_dtype,
    from_numpy_dtype,
    int64,
    is_floating,
    is_integer,
    to_numpy_dtype,
)
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._base.lazy_numpy import np
from ferrule._core import Array, Device, DType
from ferrule._device import devices
from ferrule._device.devices import DeviceLike

Kind = DType | str

_INTEGRAL = ("signed integer", "unsigned integer")
_KINDS = {
    **{dtype.kind: (dtype.kind,) for dtype in _core.dtypes.values()},
    "integral": _INTEGRAL,
    "numeric": (*_INTEGRAL, "real floating", "complex floating"),
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: DType | Array, /) -> FloatInfo:
    """The limits of a float dtype, or of each part of a complex one."""
    import ml_dtypes

    if not is_floating(dtype := _dtype_of(type)):
        raise DTypeError(f"finfo: takes a float dtype, not {dtype}")
    info = ml_dtypes.finfo(to_numpy_dtype(dtype))  # type: ignore[no-untyped-call]
    eps, most, least, normal = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, eps, most, least, normal, from_numpy_dtype(info.dtype))


def iinfo(type: DType | Array, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    if not is_integer(dtype := _dtype_of(type)):
        raise DTypeError(f"iinfo: takes an integer dtype, not {dtype}")
    info = np.iinfo(to_numpy_dtype(dtype))
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: DType, kind: Kind | tuple[Kind, ...]) -> bool:
    """Whether the dtype is a given one or of a kind, such as "integral", or of one of several."""
    checked_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtype is checked_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"isdtype: {kind!r} is not one of the kinds {sorted(_KINDS)}")
    return dtype.kind in _KINDS[kind]


def can_cast(from_: DType | Array, to: DType, /) -> bool:
    """Whether promotion can turn the first dtype into the second, without losing precision."""
    source, target = _dtype_of(from_), checked_dtype(to)
    is_safe = np.can_cast(to_numpy_dtype(source), to_numpy_dtype(target))
    return is_safe and _core.promote(source, target) is target


def result_type(*arrays_and_dtypes: Array | DType | Number) -> DType:
    """The dtype that these operands would be promoted to."""
    typed = [item for item in arrays_and_dtypes if isinstance(item, Array | DType)]
    if not typed:
        raise ArgumentError("result_type: needs at least one array or dtype")
    dtype = reduce(_core.promote, map(_dtype_of, typed))
    for item in arrays_and_dtypes:
        if not isinstance(item, Array | DType):
            device = next((x.device for x in typed if isinstance(x, Array)), None)
            dtype = _core.scalar_dtype(item, dtype, devices.lookup(device))
    return dtype


def _dtype_of(item: DType | Array) -> DType:
    return item.dtype if isinstance(item, Array) else checked_dtype(item)


class NamespaceInfo:
    """The inspection API of the Array API standard."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional features, all of which every device has."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": _core.MAX_RANK,
        }

    def default_device(self) -> Device:
        """Where new arrays go, in this thread or task."""
        return devices.lookup(None)

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        """The dtypes that Python numbers and indices take on a device."""
        real = devices.lookup(device)._default_float
        return {
            "real floating": real,
            "complex floating": _core.complex_dtype(real),
            "integral": int64,
            "indexing": int64,
        }

    def devices(self) -> tuple[Device, ...]:
        """The same devices as `ferrule.devices`."""
        return tuple(devices.devices())

    def dtypes(
        self, *, device: DeviceLike | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes, which every device can store. The 16-bit floats are not in it."""
        devices.lookup(device)
        return {
            name: dtype
            for name, dtype in _core.dtypes.items()
            if dtype not in HALF_FLOATS and (kind is None or isdtype(dtype, kind))
        }


def __array_namespace_info__() -> NamespaceInfo:
    """Return the standard's inspection API."""
    return NamespaceInfo()
