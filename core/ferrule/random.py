"""Random arrays. NumPy samples the values on the host, so a seed gives the same on any device.

A `seed` is an integer, a `numpy.random.Generator` to continue a sequence, or None for fresh values.
"""

from ferrule._array.random import integers, normal, uniform

__all__ = ["integers", "normal", "uniform"]
