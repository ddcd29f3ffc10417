"""Take include paths and macros from a JSON compilation database."""

# Paths are strings here: this runs for every argument, and pathlib is several times slower.
# ruff: noqa: PTH110, PTH112, PTH118, PTH119, PTH120

import os
import re
import shlex
from collections.abc import Iterator
from functools import cache

from .errors import InputError
from .files import read_json, read_text
from .resolver import SearchPath

MAX_RESPONSE_FILES = 100

_OPTION = re.compile(r"(-I|-iquote|-isystem|-idirafter|--include-directory|-D)=?(.*)", re.DOTALL)
_MSVC_OPTION = re.compile(r"^(?:/(?=[ID])|[-/]external:(?=I))")
_MSVC_DRIVERS = frozenset({"cl", "cl.exe", "clang-cl", "clang-cl.exe"})


def add_compile_commands(search_path: SearchPath, path: str) -> None:
    """Add the options of all the commands, each once, in order of first appearance."""
    if os.path.isdir(path):
        path = os.path.join(path, "compile_commands.json")
    commands = read_json(path)
    if not isinstance(commands, list):
        raise InputError(f"{path} is not a compilation database: expected a list of commands")
    options: dict[tuple[str, str], None] = {}
    join = cache(os.path.join)
    for number, command in enumerate(commands, start=1):
        try:
            folder, arguments = _parse_command(command, os.path.dirname(path))
        except ValueError as error:
            raise InputError(f"{path}: command {number}: {error}") from error
        for option, value in _options(arguments):
            options[option, value if option == "-D" else join(folder, value)] = None

    named = [value for option, value in options if option != "-D"]
    if named and not any(map(os.path.isdir, named)):
        raise InputError(
            f"{path}: none of its include folders exists, such as {named[0]}; "
            "was it made on another machine?"
        )
    folders = {
        "-iquote": search_path.quote,
        "-isystem": search_path.system,
        "-idirafter": search_path.after,
    }
    for option, value in options:
        if option == "-D":
            macro, _, definition = value.partition("=")
            search_path.macros.append((macro, definition))
        elif os.path.isdir(value):
            folders.get(option, search_path.regular).append(value)


def _parse_command(command: object, database_folder: str) -> tuple[str, list[str]]:
    """The command's working folder and its arguments, with response files read."""
    match command:
        case {"directory": str(folder), "arguments": list(arguments)}:
            if not all(isinstance(argument, str) for argument in arguments):
                raise ValueError("'arguments' must be a list of strings")
        case {"directory": str(folder), "command": str(line)}:
            arguments = _split(line)
        case _:
            raise ValueError("expected a 'directory', and either 'arguments' or a 'command'")
    folder = os.path.join(database_folder, folder)
    return folder, list(_with_response_files(arguments, folder))


def _with_response_files(arguments: list[str], folder: str) -> Iterator[str]:
    pending = arguments[::-1]
    files_read = 0
    while pending:
        argument = pending.pop()
        if argument == "--options-file" and pending:  # nvcc's spelling
            argument = f"@{pending.pop()}"
        # CMake names module maps that exist only once the build has run.
        if argument.startswith("@") and os.path.exists(path := os.path.join(folder, argument[1:])):
            files_read += 1
            if files_read > MAX_RESPONSE_FILES:
                raise ValueError(f"it reads more than {MAX_RESPONSE_FILES} response files")
            pending += reversed(_split(read_text(path)))
        else:
            yield argument


def _split(line: str) -> list[str]:
    if not re.search(r"""["'\\]""", line):
        return line.split()  # shlex would take minutes on a large project's database.
    return shlex.split(line)


def _options(arguments: list[str]) -> Iterator[tuple[str, str]]:
    if any(os.path.basename(driver).lower() in _MSVC_DRIVERS for driver in arguments[:2]):
        arguments = [_MSVC_OPTION.sub("-", argument) for argument in arguments]
    remaining = iter(arguments)
    for argument in remaining:
        if option := _OPTION.fullmatch(argument):
            yield option[1], option[2] or next(remaining, "")
