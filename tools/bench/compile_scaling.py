"""How the time to compile grows with the size of a graph, for graphs of several forms."""

import time
from collections.abc import Callable

import ferrule as fr
from ferrule._base.text_table import format_table

SIZES = (1_000, 10_000)
ROUNDS = 3

# Each adds about `count` nodes.
Form = Callable[[fr.Array, fr.Array, int], object]


def chain(x: fr.Array, w: fr.Array, count: int) -> object:
    for _ in range(count // 2):
        x = fr.tanh(x * x)
    return x


def layers(x: fr.Array, w: fr.Array, count: int) -> object:
    for _ in range(count // 4):
        x = fr.nn.relu(x @ w + w[0] + x)
    return x


def alternating(x: fr.Array, w: fr.Array, count: int) -> object:
    for _ in range(count // 4):
        x = fr.exp(x @ w + fr.max(x, axis=0))
    return x


def fan(x: fr.Array, w: fr.Array, count: int) -> object:
    total = x
    for branch in [fr.max(x * index, axis=0) for index in range(count // 4)]:
        total = total + branch
    return total


def writes(x: fr.Array, w: fr.Array, count: int) -> object:
    for index in range(count // 2):
        x[index % 8] += x[(index + 1) % 8]
    return x


def constants(x: fr.Array, w: fr.Array, count: int) -> object:
    for _ in range(count // 2):
        w = fr.tanh(w * w)
    return x + w


def seconds(form: Form, device: str, count: int) -> float:
    """The processor time of a first call, which traces, compiles and runs."""
    x, w = (fr.full((8, 8), 0.1, dtype=fr.float32, device=device) for _ in range(2))
    compiled = fr.compile(lambda x: form(x, w, count))
    start = time.process_time()
    compiled(x)
    fr.synchronize(device)
    return time.process_time() - start


def main() -> None:
    rows: list[tuple[object, ...]] = [
        ("form", "device", *(f"{n:,} nodes" for n in SIZES), "growth")
    ]
    for form in (chain, layers, alternating, fan, writes, constants):
        for device in ("cpu", "custom:npu"):
            rounds = [[seconds(form, device, count) for count in SIZES] for _ in range(ROUNDS)]
            small, large = map(min, zip(*rounds, strict=True))
            rows.append(
                (form.__name__, device, f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}x")
            )
    print(format_table(rows, "<<>>>"))


if __name__ == "__main__":
    main()
