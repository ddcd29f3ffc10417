"""Check with a compiler that each public header needs no other include before it."""

import os
import shlex
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .errors import InputError
from .files import cause_of
from .findings import CompileFailure
from .resolver import SearchPath

TIMEOUT_SECONDS = 300

# ISO C forbids an empty translation unit, and a header may hold only macros.
_TRANSLATION_UNIT = "typedef int check_headers_translation_unit;\n"


def compile_failures(
    compiler: str, headers: Iterable[str], root: str, search_path: SearchPath
) -> list[CompileFailure]:
    """`compiler` is a command line in GCC's style, and `headers` are relative to the root."""
    run = partial(_compile, _command(compiler, search_path), root)
    if output := run(None):
        raise InputError(f"'{compiler}' fails even without a header: {output.splitlines()[0]}")
    names = list(headers)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outputs = pool.map(run, names)
        return [CompileFailure(*pair) for pair in zip(names, outputs, strict=True) if pair[1]]


def _command(compiler: str, search_path: SearchPath) -> list[str]:
    try:
        command = shlex.split(compiler)
    except ValueError as error:
        raise InputError(f"cannot split the compiler command '{compiler}': {error}") from error
    if not command:
        raise InputError("the compiler command is empty")
    if not any(word.startswith("-x") for word in command):
        is_cxx = any("++" in Path(word).name for word in command)
        command += ["-x", "c++" if is_cxx else "c"]
    for option, folders in (
        ("-iquote", search_path.quote),
        ("-I", [*search_path.regular, "."]),
        ("-isystem", search_path.system),
        ("-idirafter", search_path.after),
    ):
        command += [option + folder for folder in folders]
    return [*command, "-fsyntax-only"]


def _compile(command: list[str], root: str, header: str | None) -> str:
    """The compiler's complaint, or an empty string if it has none."""
    included = ["-include", f"./{header}"] if header else []
    try:
        process = subprocess.run(
            [*command, *included, "-"],
            cwd=root,
            input=_TRANSLATION_UNIT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except OSError as error:
        raise InputError(f"cannot run the compiler '{command[0]}': {cause_of(error)}") from error
    except subprocess.TimeoutExpired:
        return f"the compiler did not finish in {TIMEOUT_SECONDS} s"
    if process.returncode == 0:
        return ""
    return process.stdout.strip() or f"the compiler exited with code {process.returncode}"
