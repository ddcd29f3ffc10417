"""DLPack's structs in ctypes: a consumer that shows a capsule's fields, and a producer of any."""

import ctypes
from ctypes import (
    POINTER,
    c_char_p,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)

READ_ONLY, IS_COPIED = 1, 2
NAME, USED_NAME = b"dltensor_versioned", b"used_dltensor_versioned"
Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned, with its nested structs written out."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def _python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new = _python_function("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
_open = _python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
_rename = _python_function("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, c_char_p)


def exported(x, **options):
    """The fields of x's capsule, which lives as long as they do."""
    capsule = x.__dlpack__(max_version=(1, 0), **options)
    managed = Managed.from_address(_open(capsule, NAME))
    managed.capsule = capsule
    return managed


def take(managed):
    """Consume what `exported` gave: its deleter is now the caller's to call."""
    _rename(managed.capsule, USED_NAME)


def delete_on_native_thread(managed):
    take(managed)
    libc, thread = ctypes.CDLL(None), c_void_p()
    assert (
        libc.pthread_create(ctypes.byref(thread), None, managed.deleter, ctypes.byref(managed)) == 0
    )
    assert libc.pthread_join(thread, None) == 0


def int64s(*values):
    return (c_int64 * len(values))(*values)


class Producer:
    """Lends a float32 NumPy array as if it were on `location`, with any fields overridden."""

    _alive = []  # noqa: RUF012  A deleter may be called after the test has let go.

    def __init__(self, values, location=(1, 0), on_stream=None, **fields):
        self.values, self.location, self.on_stream = values, location, on_stream
        self.requests, self.deletions = [], 0
        truthful = {
            "major": 1,
            "deleter": Deleter(self._delete),
            "data": values.ctypes.data,
            "device_type": location[0],
            "device_id": location[1],
            "ndim": values.ndim,
            "code": 2,
            "bits": 32,
            "lanes": 1,
            "shape": int64s(*values.shape),
            "strides": int64s(*(stride // 4 for stride in values.strides)),
        }
        self.managed = Managed(**truthful | fields)
        self._alive.append(self)

    def _delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.location

    def __dlpack__(self, **request):
        self.requests.append(request)
        if request["dl_device"] == (1, 0):
            return self.values.__dlpack__(max_version=(1, 0), copy=True)
        if self.on_stream:
            self.on_stream(request["stream"])
        return _new(ctypes.addressof(self.managed), NAME, None)


class OldProducer:
    """Shows an array as a library from before DLPack 1.0 would."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)
