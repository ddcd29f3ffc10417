"""Ferrule: arrays on any device that has a plugin.

>>> import ferrule as fr
>>> x = fr.asarray([1.0, 2.0, 3.0], device="custom:npu")
>>> fr.sum(x * x)
Array(14., dtype=float32, device='custom:npu:0')
"""

from math import e as e, inf as inf, nan as nan, pi as pi
from typing import TYPE_CHECKING

from ferrule import _embedder as _embedder, nn as nn
from ferrule._array import methods as _methods  # noqa: F401
from ferrule._array.conversion import asarray as asarray, astype as astype
from ferrule._array.creation import (
    arange as arange,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    full as full,
    full_like as full_like,
    linspace as linspace,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from ferrule._array.cumulative import (
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    diff as diff,
)
from ferrule._array.dlpack import DLPackError as DLPackError, from_dlpack as from_dlpack
from ferrule._array.elementwise import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    ceil as ceil,
    clip as clip,
    conj as conj,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    greater as greater,
    greater_equal as greater_equal,
    hypot as hypot,
    imag as imag,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    nextafter as nextafter,
    not_equal as not_equal,
    positive as positive,
    pow as pow,
    real as real,
    reciprocal as reciprocal,
    remainder as remainder,
    round as round,
    sign as sign,
    signbit as signbit,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    where as where,
)
from ferrule._array.gather import (
    nonzero as nonzero,
    take as take,
    take_along_axis as take_along_axis,
)
from ferrule._array.inspection import (
    __array_namespace_info__ as __array_namespace_info__,
    can_cast as can_cast,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
    result_type as result_type,
)
from ferrule._array.manipulation import (
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to,
    concat as concat,
    expand_dims as expand_dims,
    flip as flip,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    reshape as reshape,
    squeeze as squeeze,
    stack as stack,
    unstack as unstack,
)
from ferrule._array.pickling import PickleError as PickleError
from ferrule._array.products import matmul as matmul, tensordot as tensordot, vecdot as vecdot
from ferrule._array.rearranging import (
    meshgrid as meshgrid,
    repeat as repeat,
    roll as roll,
    tile as tile,
    tril as tril,
    triu as triu,
)
from ferrule._array.reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    reduce_as as reduce_as,
    std as std,
    sum as sum,
    var as var,
)
from ferrule._array.sorting import (
    argsort as argsort,
    isin as isin,
    searchsorted as searchsorted,
    sort as sort,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from ferrule._base import moved as _moved  # noqa: F401
from ferrule._base.dtypes import (
    bfloat16 as bfloat16,
    bool_ as _bool,
    complex64 as complex64,
    complex128 as complex128,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from ferrule._base.errors import (
    ArgumentError as ArgumentError,
    DeviceError as DeviceError,
    DTypeError as DTypeError,
    EngineWarning as EngineWarning,
    FallbackError as FallbackError,
    FallbackWarning as FallbackWarning,
    FerruleError as FerruleError,
    IndexingError as IndexingError,
    MismatchError as MismatchError,
    MissingExtraError as MissingExtraError,
    ModelError as ModelError,
    OutOfMemoryError as OutOfMemoryError,
    StateError as StateError,
    TraceError as TraceError,
    UnknownDeviceError as UnknownDeviceError,
    UnsupportedError as UnsupportedError,
)
from ferrule._core import Array as Array, Device as Device, DType as DType
from ferrule._debug.checking import checking as checking
from ferrule._device.custom_ops import custom_ops as custom_ops
from ferrule._device.devices import default_device as default_device, devices as devices
from ferrule._device.fallback import fallback as fallback
from ferrule._device.settings import (
    configure as configure,
    disable_kernels as disable_kernels,
    empty_cache as empty_cache,
    memory_stats as memory_stats,
    set_num_threads as set_num_threads,
    synchronize as synchronize,
)
from ferrule._profiler.profile import profile as profile

if TYPE_CHECKING:
    from ferrule import fft as fft, linalg as linalg, onnx as onnx, random as random, torch as torch
    from ferrule._graph import compile as compile
del TYPE_CHECKING

__array_api_version__ = "2025.12"
bool = _bool
newaxis = None


def __getattr__(name: str) -> object:
    """Import on first use what is slow to import, or needs an extra."""
    if name in ("fft", "linalg", "onnx", "random", "torch"):
        import importlib

        return importlib.import_module(f"ferrule.{name}")
    if name == "compile":
        from ferrule._graph import compile

        return compile
    if name == "__version__":
        from importlib import metadata

        return metadata.version("ferrule")
    raise AttributeError(f"module 'ferrule' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Without onnx and torch, which `help` would import, or fail to."""
    return sorted({*globals(), "compile", "fft", "linalg", "random"})
