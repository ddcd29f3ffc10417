"""Read the user's files, refusing those that would block or exhaust memory."""

import json
import re
import stat
from pathlib import Path

from .errors import InputError

MAX_FILE_MIB = 256


def read_text(path: str | Path) -> str:
    """Return the text without a BOM and with every line ending as a line feed.

    Bytes that are not UTF-8 survive, so a file name in a legacy encoding still finds its file.
    """
    file = Path(path)
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"cannot read {path}: it is not a regular file")
        if status.st_size > MAX_FILE_MIB << 20:
            raise InputError(f"cannot read {path}: it is larger than {MAX_FILE_MIB} MiB")
        text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {cause_of(error)}") from error
    # Such a header would seem to include nothing, and pass.
    if re.search("\0[ -~]\0[ -~]\0", text):
        raise InputError(f"cannot read {path}: it is UTF-16 or binary; save it as UTF-8")
    return text


def read_json(path: str | Path) -> object:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def cause_of(error: Exception) -> str:
    """The error's message without the errno and the path, which the caller words itself."""
    return getattr(error, "strerror", None) or str(error)
