"""Strict parsing with libclang, and the few calls that its Python bindings lack."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from clang import cindex  # type: ignore[import-untyped]

from .model import InputError

__all__ = ["FREESTANDING", "calling_convention", "cindex", "evaluate", "is_hidden", "parse"]

FREESTANDING = Path(__file__).resolve().parent / "freestanding"

_SOURCE_NAME = "<public headers>"
_EVALUATED_INTEGER = 1  # CXEval_Int
_EVALUATED_FLOAT = 2  # CXEval_Float
_HIDDEN = 1  # CXVisibility_Hidden
_C_CONVENTION = 1  # CXCallingConv_C


def parse(
    source: str, include_dir: Path, target: str, *, cplusplus: bool = False, macros: bool = False
) -> cindex.TranslationUnit:
    """Parses `source` as C99 or C++11. With `macros`, the result has their definitions too.

    Even a warning is fatal: libclang recovers from errors by dropping what it did not understand,
    and would report a struct without its fields.
    """
    language = ["-xc++", "-std=c++11"] if cplusplus else ["-xc", "-std=c99"]
    search_path = ["-nostdinc", f"-I{FREESTANDING}", f"-I{include_dir}"]
    unit = cindex.Index.create().parse(
        _SOURCE_NAME,
        args=[*language, *search_path, f"--target={target}", "-pedantic", "-Wstrict-prototypes"],
        unsaved_files=[(_SOURCE_NAME, source)],
        options=cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD if macros else 0,
    )
    messages = [message.format() for each in unit.diagnostics for message in (each, *each.children)]
    if messages:
        heading = f"the headers do not compile as {'C++11' if cplusplus else 'C99'} for {target}:"
        raise InputError("\n  ".join([heading, *messages]))
    return unit


def evaluate(variable: cindex.Cursor) -> int | float | None:
    """The number that initializes a variable, or None if it is no number."""
    result = _bind("clang_Cursor_Evaluate", ctypes.c_void_p, cindex.Cursor)(variable)
    if not result:
        return None

    def ask(question: str, answer_type: type) -> Any:
        return _bind(f"clang_EvalResult_{question}", answer_type, ctypes.c_void_p)(result)

    try:
        kind = ask("getKind", ctypes.c_int)
        if kind == _EVALUATED_FLOAT:
            return float(ask("getAsDouble", ctypes.c_double))
        if kind != _EVALUATED_INTEGER:
            return None
        if ask("isUnsignedInt", ctypes.c_uint):
            return int(ask("getAsUnsigned", ctypes.c_ulonglong))
        return int(ask("getAsLongLong", ctypes.c_longlong))
    finally:
        _bind("clang_EvalResult_dispose", None, ctypes.c_void_p)(result)


def is_hidden(function: cindex.Cursor) -> bool:
    visibility: int = _bind("clang_getCursorVisibility", ctypes.c_int, cindex.Cursor)(function)
    return visibility == _HIDDEN


def calling_convention(function: cindex.Type) -> int | None:
    """libclang's number for a function type's convention, or None for the target's usual one."""
    number: int = _bind("clang_getFunctionTypeCallingConv", ctypes.c_int, cindex.Type)(function)
    return None if number == _C_CONVENTION else number


@cache
def _bind(name: str, result: type | None, argument: type) -> Callable[[Any], Any]:
    return ctypes.CFUNCTYPE(result, argument)((name, cindex.conf.lib))
