import os
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, ClassVar, Generic, Literal, TypeAlias, final

from numpy.typing import DTypeLike, NDArray
from typing_extensions import TypeVar

_Shape: TypeAlias = tuple[int, ...]
_Operand: TypeAlias = Array | bool | int | float | complex
_Location: TypeAlias = tuple[int, int]
_Copy: TypeAlias = tuple[str, int, int, int]
_Route: TypeAlias = Literal["kernel", "decomposition", "fallback", "transfer", "engine"]

# `Op` alone means an op with one output, and `Op[Any]` means any op.
_Result_co = TypeVar("_Result_co", covariant=True, default=Array)

ABI: str

@final
class DType:
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def itemsize(self) -> int: ...

@final
class Plugin:
    @staticmethod
    def load(library: str | os.PathLike[str], device_type: str, /) -> Plugin: ...
    @property
    def description(self) -> str: ...
    @property
    def abi(self) -> str: ...
    @property
    def is_fork_safe(self) -> bool: ...
    @property
    def is_host(self) -> bool: ...
    @property
    def engine_name(self) -> str | None: ...
    @property
    def generation(self) -> int: ...
    @property
    def has_streams(self) -> bool: ...
    @property
    def has_capture(self) -> bool: ...
    @property
    def custom_ops(self) -> dict[str, Op[Any]]: ...
    def count_devices(self) -> int: ...
    def set_option(self, name: str, value: str, /) -> None: ...
    def device(self, index: int, name: str, /) -> Device: ...
    def kernel_dtypes(self, op: Op[Any], /) -> tuple[DType, ...]: ...
    def set_kernel_disabled(self, op: Op[Any], disabled: bool, /) -> bool: ...

@final
class Device:
    _plugin: Plugin
    _is_host: bool
    _default_float: DType
    _is_open: bool
    def _open(self) -> None: ...
    def _synchronize(self) -> None: ...
    def _memory(self) -> tuple[int, int, int]: ...
    def _empty_cache(self) -> None: ...

@final
class RawDevice:
    def __init__(self, device: Device, /) -> None: ...
    def total_memory(self) -> int: ...
    def allocate(self, size: int, /) -> int: ...
    def deallocate(self, buffer: int, /) -> None: ...
    def copy_to_device(
        self, stream: int, buffer: int, offset: int, source: int, size: int, /
    ) -> None: ...
    def copy_to_host(
        self, stream: int, buffer: int, offset: int, target: int, size: int, /
    ) -> None: ...
    def record_event(self, stream: int, /) -> int: ...
    def wait_event(self, stream: int, event: int, /) -> None: ...
    def poll_event(self, event: int, timeout_ns: int, /) -> bool: ...
    def release_event(self, event: int, /) -> None: ...

@final
class Profile:
    def stop(self) -> None: ...
    def records(self) -> list[tuple[str, str, DType, _Route, int, int, list[_Copy]]]: ...

@final
class Array:
    __hash__: ClassVar[None]  # type: ignore[assignment]
    _strides: _Shape
    _offset: int
    _storage: int
    _storage_serial: int
    _storage_size: int
    _base: Array
    _is_contiguous: bool
    _is_symbolic: bool
    _is_placeholder: bool
    _is_read_only: bool
    @property
    def shape(self) -> _Shape: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def device(self) -> Device: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def T(self) -> Array: ...
    @property
    def mT(self) -> Array: ...
    def item(self) -> Any: ...
    def numpy(self) -> NDArray[Any]: ...
    def to_device(self, device: Device | str, /, *, stream: None = None) -> Array: ...
    def tolist(self) -> Any: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType: ...
    def __dlpack__(
        self,
        /,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[Enum | int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self, /) -> _Location: ...
    def __bool__(self) -> bool: ...
    def __complex__(self) -> complex: ...
    def __copy__(self) -> Array: ...
    def __deepcopy__(self, memo: object, /) -> Array: ...
    def __float__(self) -> float: ...
    def __index__(self) -> int: ...
    def __int__(self) -> int: ...
    def __iter__(self) -> Iterator[Array]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, key: object, /) -> Array: ...
    def __setitem__(self, key: object, value: object, /) -> None: ...
    def __abs__(self) -> Array: ...
    def __invert__(self) -> Array: ...
    def __neg__(self) -> Array: ...
    def __pos__(self) -> Array: ...
    def __eq__(self, other: _Operand, /) -> Array: ...  # type: ignore[override]
    def __ne__(self, other: _Operand, /) -> Array: ...  # type: ignore[override]
    def __lt__(self, other: _Operand, /) -> Array: ...
    def __le__(self, other: _Operand, /) -> Array: ...
    def __gt__(self, other: _Operand, /) -> Array: ...
    def __ge__(self, other: _Operand, /) -> Array: ...
    def __add__(self, other: _Operand, /) -> Array: ...
    def __radd__(self, other: _Operand, /) -> Array: ...
    def __sub__(self, other: _Operand, /) -> Array: ...
    def __rsub__(self, other: _Operand, /) -> Array: ...
    def __mul__(self, other: _Operand, /) -> Array: ...
    def __rmul__(self, other: _Operand, /) -> Array: ...
    def __truediv__(self, other: _Operand, /) -> Array: ...
    def __rtruediv__(self, other: _Operand, /) -> Array: ...
    def __floordiv__(self, other: _Operand, /) -> Array: ...
    def __rfloordiv__(self, other: _Operand, /) -> Array: ...
    def __mod__(self, other: _Operand, /) -> Array: ...
    def __rmod__(self, other: _Operand, /) -> Array: ...
    def __pow__(self, other: _Operand, /) -> Array: ...
    def __rpow__(self, other: _Operand, /) -> Array: ...
    def __and__(self, other: _Operand, /) -> Array: ...
    def __rand__(self, other: _Operand, /) -> Array: ...
    def __or__(self, other: _Operand, /) -> Array: ...
    def __ror__(self, other: _Operand, /) -> Array: ...
    def __xor__(self, other: _Operand, /) -> Array: ...
    def __rxor__(self, other: _Operand, /) -> Array: ...
    def __lshift__(self, other: _Operand, /) -> Array: ...
    def __rlshift__(self, other: _Operand, /) -> Array: ...
    def __rshift__(self, other: _Operand, /) -> Array: ...
    def __rrshift__(self, other: _Operand, /) -> Array: ...
    def __matmul__(self, other: Array, /) -> Array: ...
    def __rmatmul__(self, other: Array, /) -> Array: ...
    def __iadd__(self, other: _Operand, /) -> Array: ...
    def __isub__(self, other: _Operand, /) -> Array: ...
    def __imul__(self, other: _Operand, /) -> Array: ...
    def __itruediv__(self, other: _Operand, /) -> Array: ...
    def __ifloordiv__(self, other: _Operand, /) -> Array: ...
    def __imod__(self, other: _Operand, /) -> Array: ...
    def __ipow__(self, other: _Operand, /) -> Array: ...
    def __iand__(self, other: _Operand, /) -> Array: ...
    def __ior__(self, other: _Operand, /) -> Array: ...
    def __ixor__(self, other: _Operand, /) -> Array: ...
    def __ilshift__(self, other: _Operand, /) -> Array: ...
    def __irshift__(self, other: _Operand, /) -> Array: ...
    def __imatmul__(self, other: Array, /) -> Array: ...

@final
class Constant:
    def __init__(self, data: Array, /) -> None: ...
    def rely_on_contents(self) -> None: ...
    def is_stale(self) -> bool: ...

@final
class Subgraph:
    def __init__(
        self,
        values: Sequence[tuple[Array, bool, Constant | None]],
        input_count: int,
        output_count: int,
        nodes: Sequence[tuple[Op[Any], dict[str, Any], Sequence[Array | None], Sequence[Array]]],
        /,
    ) -> None: ...
    def is_claimed(self) -> bool: ...
    def compile(self) -> EngineExecutable: ...

@final
class EngineExecutable:
    def record(self, inputs: Sequence[Array], outputs: Sequence[Array], /) -> None: ...

@final
class Plan:
    def __init__(
        self, inputs: Sequence[Array], body: Callable[[list[Array]], list[Array]], /
    ) -> None: ...
    @property
    def temporary_bytes(self) -> int: ...
    @property
    def held_bytes(self) -> int: ...
    def run(
        self, inputs: Sequence[Array], host_steps: Sequence[Callable[..., object]], /
    ) -> list[Array]: ...

@final
class SymInt(int):
    @property
    def _example(self) -> int: ...
    @property
    def _symbols(self) -> set[int]: ...
    def _text(self, unit: int, /) -> str: ...
    @property
    def _id(self) -> int | None: ...

@final
class ShapeEnv:
    def add_argument(self, name: str, x: Array, symbols: dict[int, str], /) -> Array: ...
    def add_integer(self, name: str, example: int, /) -> int: ...
    def specialize_all(self) -> None: ...
    def freeze(self) -> None: ...

@final
class CallShapes:
    def __init__(self, arrays: Sequence[Array], integers: Sequence[int], /) -> None: ...

@final
class Sizes: ...

@final
class ExecutableCache:
    @property
    def compile_seconds(self) -> float: ...

@final
class SymbolicGraph:
    @property
    def expression_count(self) -> int: ...
    def is_claimed(self, node: int, sizes: Sizes | None = None) -> bool: ...
    def route(self, node: int, sizes: Sizes | None = None) -> _Route: ...
    def fallback_cause(self, node: int, sizes: Sizes | None = None) -> str: ...
    def match(self, shapes: CallShapes, /) -> Sizes | tuple[str, str]: ...
    def symbols(self, sizes: Sizes, /) -> list[tuple[str, str, int]]: ...
    def guards(self) -> list[tuple[str, str, Literal["comparison", "conversion", "limit"]]]: ...
    def result_sizes(self, sizes: Sizes, /) -> list[int]: ...
    def specialize(
        self, sizes: Sizes | None, arrays: Sequence[Array], executables: ExecutableCache, /
    ) -> tuple[Plan, int, list[int], dict[int, str]]: ...

@final
class GraphBuilder:
    def __init__(self, env: ShapeEnv | None, /) -> None: ...
    @property
    def graph(self) -> SymbolicGraph: ...
    def add_value(self, placeholder: Array, is_constant: bool, data: Constant | None, /) -> int: ...
    def add_node(
        self,
        action: Op[Any] | int | str,
        attrs: dict[str, Any],
        inputs: Sequence[Array | None],
        outputs: Sequence[Array],
        /,
    ) -> int: ...
    def add_device_guard(self, query: SymbolicGraph, by_engine: bool, answer: bool, /) -> None: ...
    def add_argument(self, view: Array, is_written: bool, /) -> None: ...
    def set_prologue(self, nodes: Sequence[int], /) -> None: ...
    def add_step(self, node: int, /) -> None: ...
    def add_subgraph(
        self, nodes: Sequence[int], reads: Sequence[Array], outputs: Sequence[Array], /
    ) -> None: ...
    def add_output(self, placeholder: Array, argument: int | None, /) -> None: ...
    def add_result(self, output: int, view: Array, /) -> None: ...
    def add_result_size(self, size: int, /) -> None: ...
    def evaluate(self, values: Sequence[Array], /) -> list[Array]: ...
    def finish(self) -> SymbolicGraph: ...

MAX_RANK: int
dtypes: dict[str, DType]
ops: _Ops
all_ops: tuple[Op[Any], ...]

def set_main_thread(ident: int, /) -> None: ...
def connect(callbacks: ModuleType, /) -> None: ...
def is_in_environment(name: str, /) -> bool: ...
def close_devices() -> None: ...
def promote(a: DType, b: DType, /) -> DType: ...
def complex_dtype(real: DType, /) -> DType: ...
def scalar_dtype(number: object, dtype: DType, device: Device, /) -> DType: ...
def empty(shape: _Shape, dtype: DType, device: Device, /) -> Array: ...
def fill(out: Array, value: object, /) -> None: ...
def wrap_buffer(source: object, dtype: DType, /) -> Array: ...
def host_address(x: Array, lends: bool, /) -> int: ...
def copy_to_device(x: Array, device: Device, /) -> Array: ...
def contiguous_copy(x: Array, /) -> Array: ...
def cast(x: Array, dtype: DType, /) -> Array: ...
def as_arrays(where: str, a: _Operand, b: _Operand, /) -> tuple[Array, Array]: ...
def true_divide(a: _Operand, b: _Operand, /) -> Array: ...
def power(a: _Operand, b: _Operand, /) -> Array: ...
def may_overlap(a: Array, b: Array, /) -> bool: ...
def as_strided(x: Array, shape: _Shape, strides: _Shape, shift: int, /) -> Array: ...
def broadcast_to(x: Array, shape: _Shape, /) -> Array: ...
def reshape_view(x: Array, shape: _Shape, /) -> Array | None: ...
def drop_axes(x: Array, axes: int, /) -> Array: ...
def matrix_transpose(x: Array, /) -> Array: ...
def complex_part(x: Array, imaginary: bool, /) -> Array: ...
def launch_into(
    op: Op[Any], inputs: Sequence[Array | None], outputs: Sequence[Array], attrs: dict[str, Any], /
) -> bool: ...
def declarations(
    plugin: Plugin, op: Op[Any], by_engine: bool, /
) -> list[tuple[tuple[DType, ...], bool, bool, bool]]: ...
def dlpack_device(plugin: Plugin, index: int, /) -> _Location: ...
def has_interop(plugin: Plugin, /) -> bool: ...
def is_host_addressable(plugin: Plugin, /) -> bool: ...
def is_host_memory(dlpack_device_type: int, /) -> bool: ...
def host_view(x: Array, /) -> Array: ...
def native_stream(device: Device, /) -> int | None: ...
def wait_until_written(x: Array, /) -> None: ...
def order_before_consumer(x: Array, stream: int | None, /) -> None: ...
def to_capsule(x: Array, location: _Location, versioned: bool, copied: bool, /) -> object: ...
def from_capsule(capsule: object, device: Device, location: _Location, /) -> tuple[Array, bool]: ...
def set_checking(checking: bool, /) -> None: ...
def profile_as_fallback(
    op: str, device: Device, dtype: DType, work: Callable[[], Any], /
) -> Any: ...
def set_tracing(tracing: bool, /) -> None: ...
def next_storage_serial() -> int: ...
def layout_key(x: Array, /) -> bytes: ...
def view(base: Array, dtype: DType, shape: _Shape, strides: _Shape, offset: int, /) -> Array: ...
def placeholder(shape: _Shape, dtype: DType, device: Device, /) -> Array: ...
def storage_span(x: Array, /) -> Array: ...
def find_overlap(arrays: Sequence[Array], chosen: Sequence[int], /) -> tuple[int, int] | None: ...
def transfer(source: Array, target: Array, /) -> None: ...
def has_copy_kernel(source: Array, target: Array | None = None, /) -> bool: ...
def any_stale(constants: Sequence[Constant], /) -> bool: ...

# Begin: tools/op_stubs.py writes this.
class Op(Generic[_Result_co]):
    @property
    def name(self) -> str: ...
    @property
    def doc(self) -> str: ...
    @property
    def signature(self) -> str: ...
    @property
    def input_count(self) -> int: ...
    @property
    def output_count(self) -> int: ...
    @property
    def min_output_count(self) -> int: ...
    @property
    def in_place_inputs(self) -> int: ...
    @property
    def defaults(self) -> dict[str, Any]: ...
    @property
    def is_primitive(self) -> bool: ...
    @property
    def is_elementwise(self) -> bool: ...
    @property
    def is_commutative(self) -> bool: ...
    @property
    def is_composite(self) -> bool: ...
    @property
    def is_contraction(self) -> bool: ...
    @property
    def updates_input(self) -> bool: ...
    @property
    def needs_out(self) -> bool: ...
    @property
    def has_data_dependent_shape(self) -> bool: ...
    @property
    def is_never_widened(self) -> bool: ...
    @property
    def returns_info(self) -> bool: ...
    @property
    def sums_terms(self) -> bool: ...
    @property
    def has_normwise_error(self) -> bool: ...
    @property
    def non_unique_outputs(self) -> int: ...
    @property
    def activation(self) -> int: ...
    def __call__(self, *inputs: Any, **out_and_attrs: Any) -> _Result_co: ...

class _LikeCopy(Op[Array]):
    def __call__(self, x: Array, /, *, out: Array) -> Array: ...

class _LikeFill(Op[Array]):
    def __call__(
        self, /, *, integer: int = ..., real: float = ..., imag: float = ..., out: Array
    ) -> Array: ...

class _LikeArange(Op[Array]):
    def __call__(self, /, *, start: int = ..., step: int = ..., out: Array) -> Array: ...

class _LikeAdd(Op[Array]):
    def __call__(self, a: _Operand, b: _Operand, /, *, out: Array | None = None) -> Array: ...

class _LikeNegative(Op[Array]):
    def __call__(self, x: Array, /, *, out: Array | None = None) -> Array: ...

class _LikeAtan2(Op[Array]):
    def __call__(self, y: _Operand, x: _Operand, /, *, out: Array | None = None) -> Array: ...

class _LikeWhere(Op[Array]):
    def __call__(
        self, condition: Array, a: Array, b: Array, /, *, out: Array | None = None
    ) -> Array: ...

class _LikeSum(Op[Array]):
    def __call__(self, x: Array, /, *, axes: int = ..., out: Array | None = None) -> Array: ...

class _LikeArgmax(Op[Array]):
    def __call__(self, x: Array, /, *, axis: int = ..., out: Array | None = None) -> Array: ...

class _LikeVarMean(Op[tuple[Array, Array]]):
    def __call__(
        self, x: Array, /, *, axes: int = ..., correction: float = ...
    ) -> tuple[Array, Array]: ...

class _LikeGather(Op[Array]):
    def __call__(
        self, x: Array, index: Array, /, *, axis: int = ..., out: Array | None = None
    ) -> Array: ...

class _LikeScatter(Op[Array]):
    def __call__(
        self,
        x: Array,
        index: Array,
        updates: Array,
        /,
        *,
        axis: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeNonzero(Op[Array]):
    def __call__(self, mask: Array, /, *, out: Array | None = None) -> Array: ...

class _LikeSort(Op[Array]):
    def __call__(
        self, x: Array, /, *, axis: int = ..., descending: int = ..., out: Array | None = None
    ) -> Array: ...

class _LikeTopK(Op[tuple[Array, Array]]):
    def __call__(
        self, x: Array, /, *, axis: int = ..., k: int = ..., largest: int = ...
    ) -> tuple[Array, Array]: ...

class _LikeSearchsorted(Op[Array]):
    def __call__(
        self, sorted: Array, values: Array, /, *, after_equals: int = ..., out: Array | None = None
    ) -> Array: ...

class _LikeMatmul(Op[Array]):
    def __call__(self, a: Array, b: Array, /, *, out: Array | None = None) -> Array: ...

class _LikeFusedMatmul(Op[Array]):
    def __call__(
        self,
        a: Array,
        b: Array,
        bias: Array | None,
        residual: Array | None,
        /,
        *,
        activation: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeSolve(Op[tuple[Array, Array]]):
    def __call__(self, a: Array, b: Array, /) -> tuple[Array, Array]: ...

class _LikeSolveTriangular(Op[tuple[Array, Array]]):
    def __call__(
        self, a: Array, b: Array, /, *, upper: int = ..., unit_diagonal: int = ...
    ) -> tuple[Array, Array]: ...

class _LikeLu(Op[tuple[Array, Array, Array, Array]]):
    def __call__(self, a: Array, /) -> tuple[Array, Array, Array, Array]: ...

class _LikeCholesky(Op[tuple[Array, Array]]):
    def __call__(self, a: Array, /) -> tuple[Array, Array]: ...

class _LikeQr(Op[tuple[Array, Array, Array]]):
    def __call__(self, a: Array, /, *, complete: int = ...) -> tuple[Array, Array, Array]: ...

class _LikeSvd(Op[tuple[Array, ...]]):
    def __call__(
        self, a: Array, /, *, vectors: int = ..., complete: int = ...
    ) -> tuple[Array, ...]: ...

class _LikeEigh(Op[tuple[Array, ...]]):
    def __call__(self, a: Array, /, *, vectors: int = ...) -> tuple[Array, ...]: ...

class _LikeFft(Op[Array]):
    def __call__(
        self,
        x: Array,
        /,
        *,
        rank: int = ...,
        scale: float = ...,
        length: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeLayerNorm(Op[Array]):
    def __call__(
        self,
        x: Array,
        weight: Array | None,
        bias: Array | None,
        /,
        *,
        eps: float = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeRmsNorm(Op[Array]):
    def __call__(
        self, x: Array, weight: Array | None, /, *, eps: float = ..., out: Array | None = None
    ) -> Array: ...

class _LikeGroupNorm(Op[Array]):
    def __call__(
        self,
        x: Array,
        weight: Array | None,
        bias: Array | None,
        /,
        *,
        groups: int = ...,
        eps: float = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeBatchNorm(Op[Array]):
    def __call__(
        self,
        x: Array,
        mean: Array,
        variance: Array,
        weight: Array | None,
        bias: Array | None,
        /,
        *,
        eps: float = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeConv(Op[Array]):
    def __call__(
        self,
        x: Array,
        w: Array,
        bias: Array | None,
        /,
        *,
        stride: Sequence[int] = ...,
        dilation: Sequence[int] = ...,
        pad_before: Sequence[int] = ...,
        pad_after: Sequence[int] = ...,
        groups: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeFusedConv(Op[Array]):
    def __call__(
        self,
        x: Array,
        w: Array,
        bias: Array | None,
        residual: Array | None,
        /,
        *,
        stride: Sequence[int] = ...,
        dilation: Sequence[int] = ...,
        pad_before: Sequence[int] = ...,
        pad_after: Sequence[int] = ...,
        groups: int = ...,
        activation: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeMaxPool(Op[Array]):
    def __call__(
        self,
        x: Array,
        /,
        *,
        window: Sequence[int] = ...,
        stride: Sequence[int] = ...,
        dilation: Sequence[int] = ...,
        pad_before: Sequence[int] = ...,
        pad_after: Sequence[int] = ...,
        ceil_mode: int = ...,
        count_padding: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeAttention(Op[Array]):
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        bias: Array | None,
        keep: Array | None,
        /,
        *,
        scale: float = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeSdpa(Op[Array]):
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        bias: Array | None,
        keep: Array | None,
        lengths: Array | None,
        /,
        *,
        scale: float = ...,
        softcap: float = ...,
        causal: int = ...,
        window: int = ...,
        zero_nan_weights: int = ...,
        zero_masked_rows: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeRope(Op[Array]):
    def __call__(
        self,
        x: Array,
        cos: Array,
        sin: Array,
        /,
        *,
        interleaved: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeConcat(Op[Array]):
    def __call__(
        self,
        x0: Array,
        x1: Array,
        x2: Array | None,
        x3: Array | None,
        x4: Array | None,
        x5: Array | None,
        x6: Array | None,
        x7: Array | None,
        /,
        *,
        axis: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikePad(Op[Array]):
    def __call__(
        self,
        x: Array,
        value: Array | None,
        /,
        *,
        mode: int = ...,
        before: Sequence[int] = ...,
        after: Sequence[int] = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeResize(Op[Array]):
    def __call__(
        self, x: Array, /, *, coordinates: int = ..., mode: int = ..., out: Array
    ) -> Array: ...

class _LikeLstmCell(Op[tuple[Array, Array]]):
    def __call__(self, gates: Array, cell: Array, /) -> tuple[Array, Array]: ...

class _LikeGruCell(Op[Array]):
    def __call__(
        self, input_gates: Array, hidden_gates: Array, hidden: Array, /, *, out: Array | None = None
    ) -> Array: ...

class _LikeQuantize(Op[Array]):
    def __call__(
        self, x: Array, scale: Array, zero_point: Array, /, *, out: Array | None = None
    ) -> Array: ...

class _LikeQuantizedMatmul(Op[Array]):
    def __call__(
        self,
        x: Array,
        w: Array,
        scales: Array,
        zero_points: Array | None,
        bias: Array | None,
        /,
        *,
        bits: int = ...,
        block_size: int = ...,
        int8_activations: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeQuantizedGather(Op[Array]):
    def __call__(
        self,
        indices: Array,
        w: Array,
        scales: Array,
        zero_points: Array | None,
        /,
        *,
        bits: int = ...,
        block_size: int = ...,
        columns: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeQlinearMatmul(Op[Array]):
    def __call__(
        self,
        x: Array,
        w: Array,
        x_zero_point: Array,
        w_zero_point: Array,
        bias: Array | None,
        scale: Array | None,
        zero_point: Array | None,
        /,
        *,
        relu: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _LikeQlinearConv(Op[Array]):
    def __call__(
        self,
        x: Array,
        w: Array,
        x_zero_point: Array,
        w_zero_point: Array,
        bias: Array | None,
        scale: Array | None,
        zero_point: Array | None,
        /,
        *,
        stride: Sequence[int] = ...,
        dilation: Sequence[int] = ...,
        pad_before: Sequence[int] = ...,
        pad_after: Sequence[int] = ...,
        groups: int = ...,
        relu: int = ...,
        out: Array | None = None,
    ) -> Array: ...

class _Ops:
    copy: _LikeCopy
    cast: _LikeCopy
    fill: _LikeFill
    arange: _LikeArange
    add: _LikeAdd
    subtract: _LikeAdd
    multiply: _LikeAdd
    divide: _LikeAdd
    pow: _LikeAdd
    maximum: _LikeAdd
    minimum: _LikeAdd
    floor_divide: _LikeAdd
    remainder: _LikeAdd
    negative: _LikeNegative
    abs: _LikeNegative
    sign: _LikeNegative
    signbit: _LikeNegative
    copysign: _LikeAdd
    conj: _LikeNegative
    floor: _LikeNegative
    ceil: _LikeNegative
    trunc: _LikeNegative
    round: _LikeNegative
    nextafter: _LikeAdd
    exp: _LikeNegative
    expm1: _LikeNegative
    log: _LikeNegative
    log1p: _LikeNegative
    log2: _LikeNegative
    log10: _LikeNegative
    sqrt: _LikeNegative
    erf: _LikeNegative
    hypot: _LikeAdd
    logaddexp: _LikeAdd
    sin: _LikeNegative
    cos: _LikeNegative
    tan: _LikeNegative
    asin: _LikeNegative
    acos: _LikeNegative
    atan: _LikeNegative
    sinh: _LikeNegative
    cosh: _LikeNegative
    tanh: _LikeNegative
    asinh: _LikeNegative
    acosh: _LikeNegative
    atanh: _LikeNegative
    atan2: _LikeAtan2
    equal: _LikeAdd
    not_equal: _LikeAdd
    less: _LikeAdd
    less_equal: _LikeAdd
    bitwise_and: _LikeAdd
    bitwise_or: _LikeAdd
    bitwise_xor: _LikeAdd
    bitwise_invert: _LikeNegative
    bitwise_left_shift: _LikeAdd
    bitwise_right_shift: _LikeAdd
    relu: _LikeNegative
    sigmoid: _LikeNegative
    gelu: _LikeNegative
    gelu_tanh: _LikeNegative
    silu: _LikeNegative
    where: _LikeWhere
    sum: _LikeSum
    prod: _LikeSum
    max: _LikeSum
    min: _LikeSum
    argmax: _LikeArgmax
    argmin: _LikeArgmax
    reduce_as: _LikeCopy
    var_mean: _LikeVarMean
    cumulative_sum: _LikeArgmax
    cumulative_prod: _LikeArgmax
    gather: _LikeGather
    scatter: _LikeScatter
    scatter_add: _LikeScatter
    nonzero: _LikeNonzero
    sort: _LikeSort
    argsort: _LikeSort
    top_k: _LikeTopK
    searchsorted: _LikeSearchsorted
    matmul: _LikeMatmul
    fused_matmul: _LikeFusedMatmul
    solve: _LikeSolve
    solve_triangular: _LikeSolveTriangular
    lu: _LikeLu
    cholesky: _LikeCholesky
    qr: _LikeQr
    svd: _LikeSvd
    eigh: _LikeEigh
    eig: _LikeEigh
    fft: _LikeFft
    ifft: _LikeFft
    rfft: _LikeFft
    irfft: _LikeFft
    softmax: _LikeArgmax
    log_softmax: _LikeArgmax
    layer_norm: _LikeLayerNorm
    rms_norm: _LikeRmsNorm
    group_norm: _LikeGroupNorm
    batch_norm: _LikeBatchNorm
    conv: _LikeConv
    conv_transpose: _LikeConv
    fused_conv: _LikeFusedConv
    fused_conv_transpose: _LikeFusedConv
    max_pool: _LikeMaxPool
    avg_pool: _LikeMaxPool
    attention: _LikeAttention
    sdpa: _LikeSdpa
    rope: _LikeRope
    concat: _LikeConcat
    pad: _LikePad
    resize: _LikeResize
    lstm_cell: _LikeLstmCell
    gru_cell: _LikeGruCell
    quantize: _LikeQuantize
    dequantize: _LikeQuantize
    quantized_matmul: _LikeQuantizedMatmul
    quantized_gather: _LikeQuantizedGather
    qlinear_matmul: _LikeQlinearMatmul
    qlinear_conv: _LikeQlinearConv
    qlinear_max_pool: _LikeMaxPool

# End.
