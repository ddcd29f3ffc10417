"""Seeded random array programs, with views and writes."""

import random

import ferrule as fr


def _view(x, choose):
    if x.ndim == 0:
        return x[None]
    axis = choose.randrange(x.ndim)
    key = choose.choice(
        [slice(1, None), slice(None, -1), slice(None, None, 2), slice(None, None, -1), 0, None]
    )
    if x.shape[axis] < 2 and key is not None:
        return fr.reshape(x, -1)
    views = [x[(slice(None),) * axis + (key,)], fr.moveaxis(x, axis, 0), fr.reshape(x, (-1, 1))]
    return choose.choice([views[0], *views]) if x.ndim < 4 else fr.reshape(x, -1)


def _like(x, y):
    """Elements of y in x's shape, or in one that broadcasts to it."""
    if y.shape == x.shape[x.ndim - y.ndim :]:
        return y
    flat = fr.reshape(y, -1)
    if flat.size >= x.size:
        return fr.reshape(flat[: x.size], x.shape)
    return flat[: x.shape[-1]] if flat.size >= x.shape[-1] else flat[0]


def _write(x, y, choose):
    kind = choose.randrange(6)
    if kind == 0:
        x[...] = _like(x, y)
    elif kind == 1:
        x[...] = choose.choice([0.0, 1.5])
    elif kind == 2:
        x[x > 0.5] = -1.0
    elif kind == 3 and x.ndim:
        x[[x.shape[0] - 1]] = _like(x[0], y)
    else:
        x -= _like(x, y)


def _layer(x, y, weights, choose):
    rows = fr.reshape(x, (-1, x.shape[-1] if x.ndim else 1))
    if rows.shape[1] > weights.shape[0]:
        rows = rows.T
    if rows.shape[1] > weights.shape[0]:
        return fr.mean(x)
    z = rows @ choose.choice([weights, weights.T])[: rows.shape[1], : choose.randint(1, 6)]
    for _ in range(choose.randrange(3)):
        z = z + _like(z, choose.choice([y, weights[0], weights[:, :1]]))
    return choose.choice([fr.nn.relu, fr.nn.gelu, fr.tanh, lambda z: z])(z)


def _compute(x, y, choose):
    return choose.choice(
        [
            lambda: x + _like(x, y),
            lambda: fr.tanh(x * _like(x, y)),
            lambda: fr.where(x > 0, x, _like(x, y)),
            lambda: fr.maximum(x, 0.5) - 1,
            lambda: +x,
            lambda: fr.full_like(x, 2.0),
            lambda: fr.sin(x) ** 2,
            lambda: fr.mean(x, axis=-1, keepdims=True) if x.ndim else -x,
            lambda: fr.nn.softmax(x[None]),
            lambda: fr.concat([x, y], axis=None)[:40],
            lambda: fr.astype(fr.astype(x > 0, fr.int64) * 3, fr.float32),
        ]
    )()


def program(seed, weights, length=30):
    def run(*arguments):
        choose = random.Random(seed)
        pool = [*arguments, weights[:4, :6] * 2]
        for _ in range(length):
            x, y = choose.choice(pool[-6:] + pool[:2]), choose.choice([*pool, weights[1]])
            action = choose.random()
            if action < 0.3:
                pool.append(_view(x, choose))
            elif action < 0.55:
                _write(x, y, choose)
            elif action < 0.7:
                pool.append(_layer(x, y, weights, choose))
            else:
                pool.append(_compute(x, y, choose))
        return choose.sample(pool, 3) + pool[-2:]

    return run
