import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as hnp

import ferrule as fr
from support.arrays import ALL, assert_same, sample, scattered

SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


@st.composite
def mixed_keys(draw):
    """A shape, and a key for it with index arrays or a mask among integers, slices and None."""
    shape = draw(hnp.array_shapes(min_dims=1, max_dims=4, max_side=4))
    index_shapes = st.sampled_from([(2, 3), (3,), (2, 1), ()])
    key, axis, has_mask = [], 0, draw(st.booleans())
    while axis < len(shape) and draw(st.integers(0, 5)):
        positions = st.integers(-shape[axis], shape[axis] - 1)
        kind = draw(st.sampled_from(["int", "slice", "none", "array", "array"]))
        if kind == "array" and has_mask and not any(isinstance(k, np.ndarray) for k in key):
            covered = shape[axis : axis + draw(st.integers(0, 2))]
            key.append(draw(hnp.arrays(bool, covered, fill=st.nothing())))
            axis += len(covered)
        elif kind == "array" and not has_mask:
            key.append(draw(hnp.arrays(np.int64, index_shapes, elements=positions)))
            axis += 1
        elif kind == "none":
            key.append(None)
        else:
            key.append(draw(positions if kind == "int" else st.slices(shape[axis])))
            axis += 1
    return shape, tuple(key)


def on(device, key):
    return tuple(fr.asarray(k, device=device) if isinstance(k, np.ndarray) else k for k in key)


@given(data=st.data(), shape=SHAPES, dtype=st.sampled_from(ALL))
def test_basic_indices_give_views(device, data, shape, dtype):
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    values = sample(shape, dtype)
    x = scattered(values, device)
    view = x[key]
    assert_same(view, values[key])
    replacement = sample(view.shape, dtype, seed=1)
    view[...] = fr.asarray(replacement, device=device)
    values[key] = replacement
    assert_same(x, values)


@settings(max_examples=300)
@given(case=mixed_keys())
def test_index_arrays_and_masks_read_as_in_numpy(device, case):
    shape, key = case
    values = sample(shape)
    assert_same(scattered(values, device)[on(device, key)], values[key])


@settings(max_examples=300)
@given(case=mixed_keys(), is_scalar=st.booleans(), is_strided=st.booleans())
def test_index_arrays_and_masks_write_as_in_numpy(device, case, is_scalar, is_strided):
    shape, key = case
    values = sample(shape)
    x = scattered(values, device) if is_strided else fr.asarray(values, device=device, copy=True)
    # An update that depends only on its target is the same whichever repeated index wins.
    updates = np.float32(7) if is_scalar else np.asarray(values[key] + 100)
    x[on(device, key)] = 7 if is_scalar else fr.asarray(updates, device=device)
    values[key] = updates
    assert_same(x, values)


def test_lists_and_numpy_arrays_are_indices_too(device):
    values = sample((4, 5))
    x = fr.asarray(values, device=device)
    for key in ([3, 0], [], [True, False, False, True], (..., np.int32([1])), np.int8(2), True):
        assert_same(x[key], values[key])


def test_a_mask_with_an_empty_axis_picks_nothing(device):
    x, mask = fr.ones((2, 3, 4), device=device), fr.zeros((0, 3), dtype=fr.bool, device=device)
    x[mask] = 0
    assert (x[mask].shape, bool(fr.all(x))) == ((0, 4), True)


def test_indexing_stays_on_a_level_1_device():
    x = fr.reshape(fr.arange(12.0, device="npu"), (3, 4))
    with fr.fallback("error"):
        x[x > 9] = 0
        x[[0, 2], [1, -4]] = fr.asarray([-1.0, -2.0], device="npu")
        assert x[[2, 0]].tolist() == [[-2, 9, 0, 0], [0, -1, 2, 3]]


@pytest.mark.parametrize("dtype", ALL)
def test_take_and_take_along_axis(device, policy, dtype):
    values, indices = sample((3, 4, 2), dtype), np.array([[[3, -1], [0, -4], [1, 1]]])
    x, index = scattered(values, device), scattered(indices, device)
    with policy(dtype):
        assert_same(fr.take(x, index, axis=1), np.take(values, indices, axis=1))
        assert_same(fr.take_along_axis(x, index, axis=1), np.take_along_axis(values, indices, 1))


@pytest.mark.parametrize("dtype", ["int64", "float32", "float16", "complex64"])
def test_scatter_add_counts_every_update(device, policy, dtype):
    values = sample((4, 2), "int8").astype(dtype)
    rows = np.array([[0, 3], [0, -1], [2, 3]])
    updates = sample((3, 2), "int8", seed=1).astype(dtype)
    operands = [scattered(array, device) for array in (values, rows, updates)]
    with policy(dtype):
        result = fr._core.ops.scatter_add(*operands, axis=0)
    np.add.at(values, (rows, [0, 1]), updates)
    assert_same(result, values)


def test_nonzero(device):
    for values in (sample((3, 4, 2), "int8") // 5, np.zeros((2, 0)), np.zeros(3)):
        positions = fr.nonzero(scattered(values, device))
        for actual, expected in zip(positions, np.nonzero(values), strict=True):
            assert_same(actual, expected)


@pytest.mark.parametrize("bad", [3, -4, 2**62, -(2**63)])
def test_an_index_out_of_range_raises_and_touches_nothing_else(device, bad):
    base = fr.zeros((3, 3), device=device)
    index = fr.asarray([0, bad], device=device)
    for key in (index, (slice(None), index), (fr.zeros_like(index), index)):
        with pytest.raises(fr.IndexingError, match=f"index {bad} is out of range .* length 3"):
            base[key].numpy()
    target = fr.zeros(3, device=device)
    with pytest.raises(fr.IndexingError):  # noqa: PT012
        target[index] = 1
        fr.synchronize(device)
    assert not base.numpy().any()


def test_indices_are_checked_even_if_they_pick_nothing(device):
    x, index = fr.zeros((3, 2), device=device), fr.asarray([7], device=device)
    with pytest.raises(fr.IndexingError, match="index 7"):
        x[index, :0].numpy()


def test_a_bad_list_of_indices_leaves_the_array_as_it_was(device):
    x = fr.zeros(3, device=device)
    for bad in ([0, 7], np.array([-4]), [2**64]):
        with pytest.raises(fr.IndexingError):
            x[bad] = 9
    x[:2] = [2**70, 1]
    assert x.tolist() == [2**70, 1, 0]


def test_a_huge_unsigned_index_does_not_count_from_the_end(device):
    index = fr.asarray([2**64 - 1], dtype=fr.uint64, device=device)
    with pytest.raises(fr.IndexingError):
        fr.ones(3, device=device)[index].numpy()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (2, "index 2 is out of range for axis 0"),
        ((0, 0, 0), "too many indices"),
        ((..., ...), "only one ellipsis"),
        (1.0, "not float"),
        ([0.5], "integers or bools"),
        ([[0], [0, 1]], "not a regular array"),
        (slice("a"), "made of integers"),
        ([True], r"mask of shape \(1,\) cannot index \(2,\)"),
        (np.zeros((0, 2), bool), r"mask of shape \(0, 2\)"),
        (([0, 1], [0, 1, 2]), "do not match"),
    ],
)
def test_bad_keys(key, message):
    with pytest.raises(fr.IndexingError, match=message):
        fr.ones((2, 3))[key]


def test_assignment_loses_nothing_silently():
    integers = fr.zeros(3, dtype=fr.int32)
    for value in (0.5, [0.5, 1, 2], fr.ones(3), fr.ones(3, dtype=fr.int64), 1j, "1"):
        with pytest.raises(fr.DTypeError):
            integers[:] = value
    assert integers.tolist() == [0, 0, 0]
