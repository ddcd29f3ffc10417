"""SAME padding, as ONNX and TensorFlow define it."""

from collections.abc import Sequence

Padding = tuple[list[int], list[int]]  # Before and after, for each spatial axis.


def same_padding(
    lengths: Sequence[int],
    window: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    *,
    extra_first: bool = False,
) -> Padding:
    """The padding with which a convolution or a pool gives ceil(length / stride) positions."""
    totals = [
        max(0, (size - 1) * spacing - (length - 1) % max(step, 1))
        for length, size, step, spacing in zip(lengths, window, stride, dilation, strict=True)
    ]
    return _split(totals, extra_first)


def transposed_padding(
    lengths: Sequence[int],
    window: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
    wanted: Sequence[int],
    *,
    extra_first: bool = False,
) -> Padding:
    """The padding with which a transposed convolution gives the `wanted` lengths."""
    totals = [
        (length - 1) * step + (size - 1) * spacing + 1 + extra - target
        for length, size, step, spacing, extra, target in zip(
            lengths, window, stride, dilation, output_padding, wanted, strict=True
        )
    ]
    return _split(totals, extra_first)


def _split(totals: list[int], extra_first: bool) -> Padding:
    """Halve each total. A negative one, which lengthens the result, all goes to the end."""
    before = [max(0, (total + extra_first) // 2) for total in totals]
    return before, [total - start for total, start in zip(totals, before, strict=True)]
