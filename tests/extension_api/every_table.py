"""Takes a build of the frozen plugin through every table. The plugin then prints what was used."""

import ctypes
import gc
import sys

import numpy as np
import pytest

import ferrule as fr
from support.capsules import Producer, exported

DEVICE = sys.argv[1]
LOCATION, OWN_STREAM, CONSUMERS_STREAM = (10, 0), 100, 101


def on_device(values, dtype=fr.float32):
    return fr.asarray(values, dtype=dtype, device=DEVICE)


def kernels():
    x = fr.full((2, 3), 1.5, device=DEVICE) + on_device([[1, 2], [3, 4], [5, 6]]).T
    assert (x.dtype, x.tolist()) == (fr.float32, [[2.5, 4.5, 6.5], [3.5, 5.5, 7.5]])
    assert fr.nonzero(on_device([0, 1, 0, 1], fr.bool))[0].tolist() == [1, 3]
    ruined = fr.take(x[0], on_device([3], fr.int64))
    with pytest.raises(IndexError, match="outside its axis"):
        ruined.numpy()
    assert fr.take(x[0], on_device([2, 0], fr.int64)).tolist() == [6.5, 2.5]


def custom_op():
    assert list(fr.custom_ops(DEVICE)) == ["frozen.tile"]
    tile, x = fr.custom_ops(DEVICE)["frozen.tile"], on_device([1, 2, 3])
    assert tile(x[::-2]).tolist() == [3, 1, 3, 1]
    assert tile(x, times=1, line=(2, 0.5)).tolist() == [2.5, 4.5, 6.5]
    with pytest.raises(ValueError, match="times from 1 to 8"):
        tile(x, times=0)


def engine_and_capture():
    def network(xp, x, order, weights):
        for _ in range(4):
            x = xp.take(x * weights + x, order)
        return x

    weights, random = np.float32([1, -2, 3]), np.random.default_rng(0)
    constant = on_device(weights)
    compiled = fr.compile(lambda x, order: network(fr, x, order, constant))
    runs = [(random.integers(9, size=3).astype("f"), random.permutation(3)) for _ in range(6)]
    results = [compiled(on_device(x), on_device(order, fr.int64)) for x, order in runs]
    assert [each.tolist() for each in results] == [
        network(np, x, order, weights).tolist() for x, order in runs
    ]
    with pytest.raises(IndexError, match="gather"):
        compiled(on_device(weights), on_device([0, 1, 3], fr.int64)).numpy()


def interop():
    values = np.float32([1, 2, 3])
    producer = Producer(values, LOCATION)
    x = fr.from_dlpack(producer)
    assert producer.requests[0]["stream"] == OWN_STREAM
    x += x
    fields = exported(x + x, stream=CONSUMERS_STREAM)
    assert (fields.device_type, fields.device_id) == LOCATION
    assert (ctypes.c_float * 3).from_address(fields.data)[:] == [4, 8, 12]
    assert values.tolist() == [2, 4, 6]
    del x
    fr.synchronize(DEVICE)
    assert producer.deletions == 1


fr.configure(DEVICE, report=True)
with fr.fallback("error"):
    kernels()
    custom_op()
    engine_and_capture()
    interop()
gc.collect()
fr.synchronize(DEVICE)
