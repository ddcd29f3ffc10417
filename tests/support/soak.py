"""Rounds of mixed work on the CPU and the NPU, and how much memory grows over them."""

import gc
import pickle
import sys
from contextlib import suppress

import numpy as np
import psutil

import ferrule as fr

DEVICES = ("cpu", "npu")


def fails_at_once(x):
    with suppress(fr.ArgumentError):
        x + x[:3, :3]
    return x


def fails_later(x):
    with suppress(fr.IndexingError):
        fr.take(x, fr.asarray([99], device=x.device), axis=0).numpy()
    return x


def in_place(x):
    x[1:, ::2] += 1
    return x


# Each makes at least one op, and takes and gives a float32 matrix of four columns.
CHEAP = [
    lambda x: x + x,
    lambda x: x * 0.5,
    lambda x: x.T.T,
    lambda x: x[::-1],
    lambda x: fr.maximum(x, x[0]),
    lambda x: x - fr.sum(x, axis=0),
    lambda x: x @ x[:4],
    fr.sin,
    lambda x: fr.where(x > 0, x, -x),
    in_place,
]
COSTLY = [
    fr.nn.softmax,
    fr.compile(lambda x: fr.nn.relu(x * x + 1)),
    lambda x: fr.astype(fr.astype(x, fr.float64), fr.float32),
    lambda x: x.to_device("npu:1").to_device(x.device),
    lambda x: fr.from_dlpack(np.from_dlpack(x.to_device("cpu"))).to_device(x.device),
    lambda x: pickle.loads(pickle.dumps(x)),
    fails_at_once,
    fails_later,
]
STEPS = CHEAP * 12 + COSTLY
STEPS_PER_ROUND = len(STEPS) * len(DEVICES)


def mixed_ops(number):
    values = np.ones((4 + number % 25, 4), np.float32)  # Few enough for the plans to stay.
    for device in DEVICES:
        x = fr.asarray(values, device=device, copy=True)
        for step in STEPS:
            x = step(x)
        assert np.all(x.numpy() >= 1)


gram_matrix = fr.compile(lambda x: x @ x.T + 1)


def a_new_shape(number):
    """No shape comes twice in 2,000, and the sizes have no trend."""
    rows, columns = divmod(number * 777 % 2000, 50)
    x = fr.ones((rows + 1, columns + 1), dtype=fr.float32)
    fr.nn.softmax(gram_matrix(x))
    fr.nn.softmax(x.to_device("npu")).numpy()


def usage():
    gc.collect()
    sys._clear_type_cache()  # It keeps up to 4,096 names that were looked up.
    for device in (*DEVICES, "npu:1"):
        fr.synchronize(device)
    return {
        "resident": psutil.Process().memory_info().rss,
        "objects": sys.getallocatedblocks(),
        "arrays": sum(fr.memory_stats(device).live for device in (*DEVICES, "npu:1")),
    }


def growth(work, warm_up, rounds):
    """By how much each measure grows over so many rounds of `work(number)`, after some first."""
    with fr.fallback("allow"):
        for number in range(warm_up):
            work(number)
        before = usage()
        for number in range(warm_up, warm_up + rounds):
            work(number)
    return {name: amount - before[name] for name, amount in usage().items()}
