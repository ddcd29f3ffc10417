"""Ferrule as a namespace of the Array API standard."""

import ast
import inspect
import itertools
from pathlib import Path

import array_api_strict as strict
import numpy as np
import pytest

import ferrule as fr
from support.arrays import ALL, assert_same, sample, scattered

STANDARD = [dtype for dtype in ALL if "float16" not in dtype]


def parameters(function):
    return [(p.name, p.kind) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("module", ["", "linalg", "fft"])
def test_every_function_of_the_standard_exists_with_its_parameters(module):
    ours, theirs = (getattr(xp, module) if module else xp for xp in (fr, strict))
    functions = {name: getattr(theirs, name) for name in theirs.__all__ if "strict" not in name}
    functions = {name: f for name, f in functions.items() if inspect.isfunction(f)}
    assert len(functions) >= {"": 136, "linalg": 23, "fft": 14}[module]
    for name, function in functions.items():
        by_name = {p for p in parameters(function) if p[1] is not inspect.Parameter.POSITIONAL_ONLY}
        assert by_name <= set(parameters(getattr(ours, name))), name


def test_arrays_lead_to_the_namespace(device):
    assert fr.ones(1, device=device).__array_namespace__(api_version=fr.__array_api_version__) is fr


def test_the_inspection_api():
    info = fr.__array_namespace_info__()
    assert set(info.dtypes(device="npu")) == set(STANDARD)
    assert set(info.dtypes(kind=("bool", "real floating"))) == {"bool", "float32", "float64"}
    assert info.default_dtypes(device="npu")["complex floating"] is fr.complex64
    assert info.default_dtypes()["real floating"] is fr.ones(1).dtype
    assert info.default_device() is info.devices()[0]
    assert fr.ones((1,) * info.capabilities()["max dimensions"]).size == 1


def test_dtype_questions_have_the_standards_answers():
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "numeric"]
    for name, kind in itertools.product(STANDARD, kinds):
        assert fr.isdtype(getattr(fr, name), kind) == strict.isdtype(getattr(strict, name), kind)
    for a, b in itertools.product(STANDARD, repeat=2):
        assert fr.can_cast(getattr(fr, a), getattr(fr, b)) == np.can_cast(a, b)
    assert (fr.finfo(fr.complex64).dtype, fr.finfo(fr.bfloat16).eps) == (fr.float32, 2**-7)
    assert fr.iinfo(fr.ones(1, dtype=fr.uint64)).max == 2**64 - 1
    assert fr.result_type(fr.int8, fr.uint8, 1000) is fr.int16
    assert fr.result_type(fr.empty(1, dtype=fr.int8, device="npu"), 1.0) is fr.float32


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.repeat(x, 3, axis=1),
        lambda xp, x: xp.repeat(x, 0),
        lambda xp, x: xp.repeat(x, xp.arange(x.shape[-1], device=x.device) % 3, axis=-1),
        lambda xp, x: xp.tile(x, (2, 1, 1, 3)),
        lambda xp, x: xp.tile(x, (0,)),
        lambda xp, x: xp.roll(x, -7),
        lambda xp, x: xp.roll(x, (1, 6), axis=(0, -1)),
        lambda xp, x: xp.roll(x, 1, axis=(1, 2)),
        lambda xp, x: xp.tril(x, k=-1),
        lambda xp, x: xp.triu(x, k=2),
        lambda xp, x: xp.meshgrid(x[0, :, 0], x[0, 0], x[:, 0, 0])[0] if x.size else x,
        lambda xp, x: xp.meshgrid(x[0, :, 0], x[0, 0], indexing="ij")[1] if x.size else x,
    ],
)
@pytest.mark.parametrize("dtype", ["bool", "float32", "complex64"])
def test_rearranging_matches_numpy(device, policy, call, dtype):
    for shape in [(2, 3, 4), (2, 3, 0)]:
        values = sample(shape, dtype)
        x = scattered(values, device)
        with policy(dtype):
            assert_same(call(fr, x), call(np, values))


@pytest.mark.slow
def test_more_than_2_to_the_31_elements():
    count = 2**31 + 1000
    x = fr.zeros(count, dtype=fr.int8)
    x[-2], x[2**31 + 5] = 7, -3
    x += 1
    assert (int(fr.max(x)), int(fr.argmax(x)), int(fr.argmin(x))) == (8, count - 2, 2**31 + 5)
    assert int(fr.sum(x, dtype=fr.int8)) == (count + 4 + 128) % 256 - 128
    assert x[fr.asarray([2**31 + 5, -2, 0])].tolist() == [-2, 8, 1]
    assert fr.nonzero(x != 1)[0].tolist() == [2**31 + 5, count - 2]
    assert int(fr.max(fr.reshape(x, (-1, 8)), axis=0)[6]) == 8
    del x

    flags = fr.zeros(count, dtype=fr.bool, device="npu")
    flags[fr.asarray([2**31 + 5], device="npu")] = True
    assert fr.any(flags)
    assert not fr.any(flags[2**31 + 6 :])
    assert flags[fr.asarray([5, 2**31 + 5], device="npu")].tolist() == [False, True]


def test_the_stubs_describe_the_extension():
    def declared(body):
        return {
            getattr(node, "name", None) or getattr(getattr(node, "target", None), "id", "")
            for node in body
        }

    stubs = ast.parse(Path(fr.__file__).with_name("_core.pyi").read_text()).body
    public = {name for name in declared(stubs) if name and not name.startswith("_")}
    assert public == {name for name in vars(fr._core) if not name.startswith("_")}
    (array,) = [node for node in stubs if getattr(node, "name", "") == "Array"]
    assert declared(array.body) <= set(dir(fr.Array))
    assert {name for name in dir(fr.Array) if not name.startswith("__")} <= declared(array.body)
