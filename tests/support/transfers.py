"""Work that a device with `copy` and `fill` kernels does without a detour through the host."""

import numpy as np

import ferrule as fr
from support.arrays import assert_same, sample


def bytes_moved(profile):
    return sum(record.bytes_moved for record in profile.records)


def download_a_column(device):
    values = sample((512, 256))
    x = fr.asarray(values, device=device)
    with fr.profile() as profile:
        assert_same(x[:, 3], values[:, 3])
    return bytes_moved(profile), values[:, 3].nbytes


def compile_scalars(device):
    values = sample(8)
    x = fr.asarray(values, device=device)
    with fr.profile() as profile:
        y = fr.compile(lambda x: fr.where(x > 0, x * 2, -1))(x)
    assert_same(y, np.where(values > 0, values * 2, -1))
    return bytes_moved(profile), 0


def return_a_constant(device):
    values = sample((6, 8))
    x = fr.asarray(values, device=device)
    f = fr.compile(lambda y: (x[:, ::2], y + y))
    with fr.profile() as profile:
        results = [f(x) for _ in range(2)]
    for constant, _ in results:
        assert_same(constant, values[:, ::2])
    return bytes_moved(profile), 0


def update_and_keep_the_original(device):
    def update(x):
        y = fr.asarray(x, copy=True)
        y[1:3] = x[:2] + x[:2]
        return y

    values = sample(8)
    x = fr.asarray(values, device=device)
    with fr.profile() as profile:
        y = fr.compile(update)(x)
    assert_same(x, values)
    assert_same(y, np.concat([values[:1], 2 * values[:2], values[3:]]))
    return bytes_moved(profile), 0


# Each checks its results, and returns the bytes that it moved and the bytes that it had to.
ALL = [download_a_column, compile_scalars, return_a_constant, update_and_keep_the_original]
