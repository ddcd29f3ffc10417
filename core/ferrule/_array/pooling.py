"""What a pool leaves out of its result."""

import math
from collections.abc import Mapping

from ferrule._array import reductions
from ferrule._array.creation import arange
from ferrule._array.elementwise import isnan, where
from ferrule._array.manipulation import reshape
from ferrule._core import Array
from ferrule._decompositions.windows import PerAxis, windows_behind


def positions_of_largest(
    pooled: Array, x: Array, window: PerAxis, settings: Mapping[str, PerAxis]
) -> Array:
    """Where in the flattened x each window's largest element first occurs."""
    steps, gaps, before = (settings[name] for name in ("stride", "dilation", "pad_before"))
    geometry = pooled.shape, window, steps, gaps, before
    values = windows_behind(x, *geometry, -math.inf)
    places = reshape(arange(x.size, device=x.device), x.shape)
    positions = windows_behind(places, *geometry, x.size)
    is_largest = (values == reshape(pooled, pooled.shape + (1,) * len(window))) | isnan(values)
    return reductions.min(where(is_largest, positions, x.size), axis=range(x.ndim, values.ndim))
