"""Writing .npz files."""

import re
import zipfile
from collections.abc import Collection, Mapping
from itertools import chain, count
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

_SUFFIX = ".npy"
_MAX_FILE_NAME_BYTES, _MAX_PATH_BYTES = 255, 1000
_MAX_ESCAPED_LENGTH = 200

# Control characters, lone surrogates, Windows's separator, and a drive. TensorFlow's "y:0" is none.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff\\]|^[A-Za-z]:(?!\d+$)")


def save_arrays(target: Path | IO[bytes], arrays: Mapping[str, NDArray[Any]]) -> dict[str, str]:
    """Return the key under which `np.load` finds each array. See `archive_keys`."""
    keys = archive_keys(arrays)
    # np.savez would take an array named "file" for its own argument.
    with zipfile.ZipFile(target, "w") as archive:
        for name, values in arrays.items():
            # The format has no bfloat16, and float32 holds each such value exactly.
            stored = values.astype(np.float32) if values.dtype.name == "bfloat16" else values
            with archive.open(keys[name] + _SUFFIX, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored)
    return keys


def archive_keys(names: Collection[str]) -> dict[str, str]:
    """A key for each name, such that every member extracts to a file of its own inside the folder.

    A name is its own key if it can be. Any other is percent-encoded as in a URL, cut if it is too
    long, and numbered if that key is taken.
    """
    safe = {name for name in names if _is_safe(name)}
    members = {name + _SUFFIX for name in safe}
    # Given the key "y.npy", np.load returns the array "y". Nor can a member's name be a folder's.
    keys = {name: name for name in safe if members.isdisjoint(_with_folders(name))}
    taken = {part for key in keys for part in (key, *_with_folders(key + _SUFFIX))}
    for name in names:
        if name not in keys:
            escaped = quote(name, safe="", errors="surrogatepass")[:_MAX_ESCAPED_LENGTH]
            choices = chain([escaped], (f"{escaped}_{number}" for number in count(2)))
            keys[name] = next(key for key in choices if taken.isdisjoint((key, key + _SUFFIX)))
            taken |= {keys[name], keys[name] + _SUFFIX}
    return {name: keys[name] for name in names}


def _is_safe(name: str) -> bool:
    member = name + _SUFFIX
    return (
        not _UNSAFE.search(name)
        and len(member.encode()) <= _MAX_PATH_BYTES
        # Windows drops the dots and blanks at the end of a part, so ".. " is ".." there.
        and all(
            part.strip(". ") and len(part.encode()) <= _MAX_FILE_NAME_BYTES
            for part in member.split("/")
        )
    )


def _with_folders(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]
