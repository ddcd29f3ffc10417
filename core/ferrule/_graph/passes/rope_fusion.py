"""Recognises rotary position embedding from its parts."""

from weakref import WeakKeyDictionary

from ferrule._array.conversion import peek
from ferrule._base.sizes import is_symbolic
from ferrule._base.tracing import untraced
from ferrule._core import Array, ops
from ferrule._graph import constants
from ferrule._graph.ir import Constant, Node, Value, View
from ferrule._graph.layouts import are_equal, exact_quotient, reshaped
from ferrule._graph.patterns import Op, Wildcard
from ferrule._graph.rewriting import Match, MatchedNode, Rule

_MAX_PROOF_DEPTH = 12

# Each layer asks about the same tables, which may be large.
_checked_constants: WeakKeyDictionary[Constant, dict[int, bool]] = WeakKeyDictionary()


def _columns(view: View, start: int, count: int, step: int = 1) -> View:
    """`count` columns of the last axis, from `start` on, which may reach beyond the view."""
    stride = view.strides[-1]
    return view._replace(
        shape=(*view.shape[:-1], count),
        strides=(*view.strides[:-1], stride * step if count > 1 else 0),
        offset=view.offset + start * stride * view.dtype.itemsize,
    )


def _are_halves(first: View, second: View, whole: View) -> bool:
    half = whole.shape[-1] // 2
    return (first.key, second.key) == (
        _columns(whole, 0, half).key,
        _columns(whole, half, half).key,
    )


def _joins_two_in_rows(concat: MatchedNode | Node, rank: int) -> bool:
    return concat.attrs["axis"] == rank - 1 and all(x is None for x in concat.inputs[2:])


class _EqualHalves:
    """Proves that each `width` consecutive elements of a table are the same half twice."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._answers: dict[Value, bool] = {}

    def holds_for(self, view: View, depth: int = 0) -> bool:
        if not view.shape or not self._is_aligned(view.shape[-1]):
            return False
        *strides, step = view.strides
        if are_equal([step], [0]):
            return True
        if (
            depth > _MAX_PROOF_DEPTH
            or view.dtype is not view.value.buffer.dtype
            or not are_equal([step], [1])
            or not all(map(self._is_aligned, (*strides, view.offset // view.dtype.itemsize)))
        ):
            return False
        value = view.value
        if value not in self._answers:
            is_derived = value.producer is not None and self._is_kept_by(value.producer, depth + 1)
            self._answers[value] = is_derived or (value.is_static and self._is_so_in_data(value))
        return self._answers[value]

    def _is_aligned(self, size: int) -> bool:
        return exact_quotient(size, self._width) is not None

    def _is_kept_by(self, node: Node, depth: int) -> bool:
        shape, inputs = node.outputs[0].buffer.shape, [view for view in node.inputs if view]
        is_one_row_wide = are_equal(shape[-1:], [self._width])
        if node.function:
            return False
        if node.op == "update":
            return is_one_row_wide and _writes_both_halves(node)
        if node.op == "concat" and is_one_row_wide and _joins_two_in_rows(node, len(shape)):
            return inputs[0].key == inputs[1].key
        if node.op == "gather" and node.attrs["axis"] == len(shape) - 1:
            inputs = inputs[1:]  # Equal indices pick equal elements.
        elif node.op not in ("concat", "gather", "to_device"):
            op = getattr(ops, node.op, None)
            if op is None or not op.is_elementwise:
                return False
        return all(self.holds_for(view, depth) for view in inputs)

    def _is_so_in_data(self, value: Value) -> bool:
        if not self._is_aligned(value.buffer.size):
            return False
        with untraced():
            data = constants.read(value.whole)
            assert value.constant is not None
            answers = _checked_constants.setdefault(value.constant, {})
            if self._width not in answers:
                halves = peek(data).reshape(-1, 2, self._width // 2)
                answers[self._width] = halves[:, 0].tobytes() == halves[:, 1].tobytes()
        return answers[self._width]


def _writes_both_halves(update: Node) -> bool:
    """Whether it completes concat(f, f), which is traced as two updates where it can be folded."""
    second = update.operand(0)
    earlier, whole = second.value.producer, second.value.whole
    return (
        earlier is not None
        and earlier.op == "update"
        and earlier.operand(1).key == update.operand(1).key
        and _are_halves(earlier.operand(0)._replace(value=second.value), second, whole)
    )


# x * cos + concat(-second, first) * sin, with tables as wide as x. GPT-J's is the same on pairs.
_X, _COS, _SIN = Wildcard("x"), Wildcard("cos"), Wildcard("sin")
_FIRST, _SECOND = Wildcard("first"), Wildcard("second")
_ROTATED = Op("concat", Op("negative", _SECOND), _FIRST, name="concat")
_FULL_WIDTH = Op("add", Op("multiply", _ROTATED, _SIN), Op("multiply", _X, _COS))


def _has_full_width_tables(m: Match) -> bool:
    shape, views = m.concat.shape, m.views
    width = shape[-1]
    if is_symbolic(width) or width % 2 or not _joins_two_in_rows(m.concat, len(shape)):
        return False
    if not (are_equal(m.shape[-1:], [width]) or (width == 2 and not is_symbolic(m.shape[-1]))):
        return False
    x, second = reshaped(views["x"], shape), reshaped(views["second"], views["first"].shape)
    if not (x and second and _are_halves(views["first"], second, x)) or m.shape[-1] % 2:
        return False
    x, *tables = (reshaped(views[name], m.shape) for name in ("x", "cos", "sin"))
    proof = _EqualHalves(width)
    return x is not None and all(table and proof.holds_for(table) for table in tables)


def _from_full_width(m: Match) -> Array:
    x, cos, sin = filter(None, [reshaped(m.views[name], m.shape) for name in ("x", "cos", "sin")])
    pairs, is_interleaved = m.shape[-1] // 2, m.concat.shape[-1] < m.shape[-1]
    cos, sin = (_columns(table, 0, pairs, 2 if is_interleaved else 1) for table in (cos, sin))
    return ops.rope(m.array(x), m.array(cos), m.array(sin), interleaved=int(is_interleaved))


# first * cos - second * sin and second * cos + first * sin, concatenated or else stacked in pairs.
_HALF_WIDTH = Op(
    "concat",
    Op("subtract", Op("multiply", _FIRST, _COS), Op("multiply", _SECOND, _SIN)),
    Op("add", Op("multiply", _SECOND, _COS), Op("multiply", _FIRST, _SIN)),
    name="concat",
)


def _half_width_operands(m: Match) -> tuple[View, View, View, bool] | None:
    """x, cos, sin, and whether the pairs are interleaved."""
    shape = m.concat.inputs[0].shape
    if not _joins_two_in_rows(m.concat, len(shape)) or is_symbolic(shape[-1]):
        return None
    is_stacked = len(shape) > 1 and shape[-1] == 1
    shape = shape[:-1] if is_stacked else shape
    first, second, cos, sin = (
        reshaped(m.views[name], shape) for name in ("first", "second", "cos", "sin")
    )
    if not (first and second and cos and sin):
        return None
    pairs, gap = shape[-1], (second.offset - first.offset) // first.dtype.itemsize
    step = gap if is_stacked else exact_quotient(gap, pairs)
    if step is None:
        return None
    x = first._replace(shape=(*shape[:-1], 2 * pairs), strides=(*first.strides[:-1], step))
    parts = [
        _columns(x, i, pairs, 2) if is_stacked else _columns(x, i * pairs, pairs) for i in (0, 1)
    ]
    return (x, cos, sin, is_stacked) if [first.key, second.key] == [p.key for p in parts] else None


def _from_half_width(m: Match) -> Array:
    found = _half_width_operands(m)
    assert found is not None
    x, cos, sin, is_interleaved = found
    return ops.rope(m.array(x), m.array(cos), m.array(sin), interleaved=int(is_interleaved))


# Phi and GLM rotate the first columns of x, and append the rest.
_PARTIAL = Op("concat", Op("rope", _X, name="rope"), Wildcard("rest"), name="concat")


def _appends_the_rest(m: Match) -> bool:
    x, rest = m.views["x"], m.views["rest"]
    return (
        _joins_two_in_rows(m.concat, len(m.shape))
        and are_equal(m.concat.inputs[0].shape, x.shape)
        and rest.key == _columns(x, x.shape[-1], rest.shape[-1]).key
    )


def _with_the_rest(m: Match) -> Array:
    x = m.array(_columns(m.views["x"], 0, m.shape[-1]))
    return ops.rope(x, m.rope.inputs[1], m.rope.inputs[2], **m.rope.attrs)


RULES = [
    Rule("rope", _FULL_WIDTH, _has_full_width_tables, _from_full_width),
    Rule("rope", _HALF_WIDTH, lambda m: _half_width_operands(m) is not None, _from_half_width),
    Rule("rope", _PARTIAL, _appends_the_rest, _with_the_rest),
]
