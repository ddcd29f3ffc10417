"""Writing .npz files."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


def save_arrays(target: Path | IO[bytes], arrays: Mapping[str, NDArray[Any]]) -> None:
    # np.savez would take an array named "file" for its own argument.
    with zipfile.ZipFile(target, "w") as archive:
        for name, values in arrays.items():
            # The format has no bfloat16, and float32 holds each such value exactly.
            stored = values.astype(np.float32) if values.dtype.name == "bfloat16" else values
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored)
