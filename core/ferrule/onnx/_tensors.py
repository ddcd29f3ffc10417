"""ONNX's dtypes, and reading a TensorProto, with any external data, into an array."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, external_data_helper, numpy_helper

from ferrule import _core
from ferrule._array.conversion import asarray, peek, with_canonical_bools
from ferrule._base.tracing import untraced
from ferrule._core import Array, Device, DType, dtypes
from ferrule._device import devices
from ferrule.onnx._lazy_loading import FileSpan
from ferrule.onnx._limits import checked_size

_ONNX_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}

DTYPES: dict[int, DType] = {
    getattr(TensorProto, _ONNX_NAMES.get(name, name.upper())): dtype
    for name, dtype in dtypes.items()
}


DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}


def dtype_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)) if known else f"number {code}"


def constant_array(
    values: ArrayLike, dtype: DType | None = None, device: Device | None = None
) -> Array:
    """A private copy. Nobody else can write to it, so a plan needs no guard on its contents."""
    place = devices.resolve(device)
    with untraced():
        x = asarray(np.asarray(values), dtype=dtype, device=devices.host())
        return _core.contiguous_copy(x) if place is x.device else x.to_device(place)


def load_tensor(
    tensor: TensorProto, model_path: Path | None, device: Device, raw_data: FileSpan | None = None
) -> Array:
    """As `constant_array`, for a tensor whose `raw_data` may still be in the model's file.

    `model_path` is None for a model that came from no file, and so has no folder.
    """
    dtype = DTYPES[tensor.data_type]
    shape = checked_size(tensor.dims, dtype)
    size = math.prod(shape) * dtype.itemsize
    if external_data_helper.uses_external_data(tensor):
        path, offset = _external_location(tensor, model_path, size)
        with path.open("rb") as file:
            return _read_array(FileSpan(file, offset, size), shape, dtype, device)
    if raw_data is None:
        return constant_array(numpy_helper.to_array(tensor), device=device)
    if raw_data.size != size:
        raise ValueError(f"{tensor.name!r} has {raw_data.size} bytes, but its shape takes {size}")
    return _read_array(raw_data, shape, dtype, device)


def read_tensor(
    tensor: TensorProto, model_path: Path | None, raw_data: FileSpan | None = None
) -> NDArray[Any]:
    """As `load_tensor`, into NumPy. It also reads strings and the dtypes that Ferrule lacks."""
    if tensor.data_type in DTYPES:
        with untraced():
            return peek(load_tensor(tensor, model_path, devices.host(), raw_data))
    count = math.prod(checked_size(tensor.dims, dtypes["uint8"]))
    if external_data_helper.uses_external_data(tensor):
        size = -(-count * _bits(tensor) // 8)
        path, offset = _external_location(tensor, model_path, size)
        with path.open("rb") as file:
            data = FileSpan(file, offset, size).read()
    elif raw_data:
        data = raw_data.read()
    else:
        return numpy_helper.to_array(tensor)
    whole = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
    return numpy_helper.to_array(whole)


def _bits(tensor: TensorProto) -> int:
    """The name of each dtype that Ferrule lacks, but for STRING, has its width, as INT4 does."""
    if not (width := re.search(r"\d+", dtype_name(tensor.data_type))):
        raise ValueError(f"the strings of {tensor.name!r} cannot be external data")
    return int(width[0])


def _read_array(span: FileSpan, shape: tuple[int, ...], dtype: DType, device: Device) -> Array:
    with untraced():
        x = _core.empty(shape, dtype, devices.host())
        span.file.seek(span.start)
        if span.size and span.file.readinto(peek(x).reshape(-1).view(np.uint8).data) != span.size:
            raise ValueError("its weights were truncated while they were read")
        canonical = with_canonical_bools(x)
        return (
            x.to_device(device)
            if canonical is x
            else constant_array(peek(canonical), device=device)
        )


def _external_location(tensor: TensorProto, model_path: Path | None, size: int) -> tuple[Path, int]:
    info = external_data_helper.ExternalDataInfo(tensor)
    what = f"the data of {tensor.name!r}, {info.location!r},"
    if model_path is None:
        raise ValueError(f"{what} has not been loaded, and the model has no folder")
    file = _file_beside(model_path, info.location, what)
    offset = info.offset or 0
    if info.length not in (None, size):
        raise ValueError(f"{what} is said to be {info.length} bytes, but its shape takes {size}")
    if offset + size > file.stat().st_size:
        raise ValueError(f"{what} is truncated: it should have at least {offset + size} bytes")
    return file, offset


def _file_beside(model_path: Path, location: str, what: str) -> Path:
    """Follow symlinks, as long as they end in the model's folder.

    In a download cache the model and its weights are all links into one folder of blobs, so a link
    may also end right beside the file that the model's own link leads to.
    """
    folder = _real(model_path.parent)
    named = Path(os.path.normpath(folder / location))
    file = _real(named)
    stays_inside = not Path(location).is_absolute() and named.is_relative_to(folder)
    if not stays_inside or not (
        file.is_relative_to(folder) or file.parent == _real(model_path).parent
    ):
        raise ValueError(f"{what} lies outside the model's folder")
    if not file.is_file():
        raise ValueError(f"{what} is not a file in {folder}")
    return file


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.
