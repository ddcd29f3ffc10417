"""One node as a model of its own, in an onnxruntime session."""

import ctypes
import os
import weakref
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, TypeProto, helper, numpy_helper

from ferrule._base.errors import ArgumentError, UnsupportedError
from ferrule._device.settings import num_threads
from ferrule.onnx._onnxruntime import values
from ferrule.onnx._onnxruntime.library import errors_as, onnxruntime
from ferrule.onnx._onnxruntime.types import parsed_type, type_text

_FATAL_ONLY = 4  # A log level. Errors reach us as exceptions.
_LARGEST_INLINE = 4096  # Bytes of a constant. Type inference reads only those in the model.

# Each session has a thread pool of its own, and a model may have hundreds of them.
_SMALLEST_PARALLEL = 64 << 10  # Bytes of a node and its inputs.
_MAX_POOLED_THREADS = 256
_pools = weakref.WeakKeyDictionary[Any, int]()  # The threads that each session has started.


def _keep_pools_after_fork() -> None:
    """The child has none of their threads, so destroying a pool there would wait for ever."""
    for reference in _pools.keyrefs():
        if (session := reference()) is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
    _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_pools_after_fork)


class Session:
    """`skeleton` has the node and its outputs, and gains these inputs and constants.

    It raises an UnsupportedError if onnxruntime cannot run the node.
    """

    def __init__(
        self,
        skeleton: ModelProto,
        inputs: Mapping[str, TypeProto],
        constants: Mapping[str, NDArray[Any]],
    ) -> None:
        model = ModelProto()
        model.CopyFrom(skeleton)
        model.graph.input.extend(helper.make_value_info(*entry) for entry in inputs.items())
        self._large: dict[str, NDArray[Any]] = {}
        for name, x in constants.items():
            # A session's options take only NumPy's own numeric dtypes.
            if x.nbytes <= _LARGEST_INLINE or x.dtype == object or x.dtype.isbuiltin != 1:
                model.graph.initializer.append(numpy_helper.from_array(x, name))
            else:
                model.graph.initializer.append(_placeholder(name, x))
                self._large[name] = x
        self._model = model.SerializeToString()
        self._size = len(self._model) + sum(x.nbytes for x in self._large.values())
        self._as_bytes = [name for name, t in inputs.items() if values.needs_bytes(t)]

        with errors_as(UnsupportedError):
            session = self._started(1)
            self.output_types = [parsed_type(output.type) for output in session.get_outputs()]
        self._current = (1, os.getpid()), session  # With the setting that it was started for.
        self._gives_bytes = any(map(values.needs_bytes, self.output_types))
        for type_proto in (*inputs.values(), *self.output_types) if self._gives_bytes else ():
            if type_proto.tensor_type.elem_type in (TensorProto.UNDEFINED, TensorProto.STRING):
                raise UnsupportedError(
                    f"its Python API cannot pass {type_text(type_proto)} in a call that gives a "
                    "dtype that NumPy lacks"
                )

    def _started(self, threads: int) -> Any:
        ort = onnxruntime()
        options = ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        weights = list(map(values.to_ort_value, self._large.values()))
        if weights:
            options.add_external_initializers(list(self._large), weights)
        session = ort.InferenceSession(
            self._model,
            options,
            providers=["CPUExecutionProvider"],
            enable_fallback=False,
            read_config_from_model=False,
        )
        session.weights = weights  # Some releases go on reading them.
        if threads > 1:
            _pools[session] = threads - 1
        return session

    def _session_for(self, feeds: Mapping[str, object]) -> Any:
        """A node gets threads at its first large call, and then follows `set_num_threads`."""
        setting, session = self._current
        size = self._size + sum(getattr(x, "nbytes", 0) for x in feeds.values())
        if setting[0] == 1 and size < _SMALLEST_PARALLEL:
            return session
        if setting != (wanted := (num_threads(), os.getpid())):
            others = [reference() for reference in _pools.keyrefs()]
            taken = sum(_pools.get(x, 0) for x in others if x is not None and x is not session)
            session = self._started(max(min(wanted[0], _MAX_POOLED_THREADS - taken + 1), 1))
            self._current = wanted, session
        return session

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        """It takes and gives values in the host's form."""
        options = onnxruntime().RunOptions()
        options.log_severity_level = _FATAL_ONLY
        with errors_as(ArgumentError, "onnxruntime failed: "):
            session = self._session_for(feeds)
            names = feeds if self._gives_bytes else self._as_bytes
            given = {**feeds, **{name: values.to_ort_value(feeds[name]) for name in names}}
            if not self._gives_bytes:
                return list(session.run(None, given, options))
            results = session.run_with_ort_values(None, given, options)
            return list(map(values.from_ort_value, results))


def _placeholder(name: str, x: NDArray[Any]) -> TensorProto:
    """An initializer whose data the session's options supply. It names no file."""
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    tensor = TensorProto(
        name=name, data_type=code, dims=x.shape, data_location=TensorProto.EXTERNAL
    )
    tensor.external_data.add(key="location", value=".")
    return tensor
