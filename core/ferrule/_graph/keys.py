"""Keys for the numbers that caches and passes compare."""

import struct


def exact(value: object) -> object:
    """A float's bits, or any other value as it is.

    A float is no key, since 0.0 == -0.0 and NaN != NaN. Nor is its text, which drops a NaN's sign.
    """
    if isinstance(value, float | complex):
        return struct.pack("dd", value.real, value.imag)
    return value
