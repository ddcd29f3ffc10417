"""Reads ELF, Mach-O and PE libraries with LIEF. Each reader gives None for any other file."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

import lief
from lief import ELF, PE, MachO

from ferrule._kit.audit.binaries import Binary, System

# Symbols that linkers export automatically.
_ELF_LINKER_SYMBOLS = {"_init", "_fini", "_end", "_edata", "__bss_start"}
_MACH_O_LINKER_SYMBOLS = {"_mh_dylib_header", "_mh_bundle_header", "__dso_handle"}
_ELF_UNDEFINED, _ELF_ABSOLUTE = 0, 0xFFF1  # An absolute symbol is the name of a version.


def read_each(requests: list[tuple[str, System]]) -> Iterator[dict[str, object] | None]:
    lief.logging.disable()
    readers = {"Linux": _read_elf, "macOS": _read_mach_o, "Windows": _read_pe}
    for path, system in requests:
        binary = readers[system](path)
        yield asdict(binary) if binary else None


def _read_elf(path: str) -> Binary | None:
    config = ELF.ParserConfig()
    config.parse_symtab_symbols = config.parse_notes = config.parse_overlay = False
    elf = ELF.parse(path, config)
    if elf is None or not elf.dynamic_entries:
        return None
    if _is_truncated(path, (part.file_offset + part.physical_size for part in elf.segments)):
        return None
    symbols = [each for each in elf.dynamic_symbols if each.binding != ELF.Symbol.BINDING.LOCAL]
    defined = [each for each in symbols if each.shndx not in (_ELF_UNDEFINED, _ELF_ABSOLUTE)]
    imported = [each for each in symbols if each.shndx == _ELF_UNDEFINED]
    entries = list(elf.dynamic_entries)
    runpath = [each.runpath for each in entries if isinstance(each, ELF.DynamicEntryRunPath)]
    rpath = [each.rpath for each in entries if isinstance(each, ELF.DynamicEntryRpath)]
    unversioned = [
        _text(each.name)
        for each in imported
        if each.binding != ELF.Symbol.BINDING.WEAK
        and not (each.symbol_version and each.symbol_version.has_auxiliary_version)
    ]
    return Binary(
        system="Linux",
        machines=[_machine(elf.header.machine_type)],
        exports=sorted({_text(each.name) for each in defined} - _ELF_LINKER_SYMBOLS),
        imports=[_text(each.name) for each in imported],
        needs=list(map(_text, elf.libraries)),
        search_path=[folder for each in runpath or rpath for folder in _text(each).split(":")],
        search_is_inherited=not runpath,
        unversioned_imports=unversioned,
        oldest_system=max(_glibc_versions(elf), default=None),
    )


def _glibc_versions(elf: ELF.Binary) -> Iterator[list[int]]:
    for library in elf.symbols_version_requirement:
        for version in library.get_auxiliary_symbols():
            if match := re.match(r"GLIBC_(\d{1,4})\.(\d{1,4})", _text(version.name)):
                yield [int(match[1]), int(match[2])]


def _read_mach_o(path: str) -> Binary | None:
    fat = MachO.parse(path)  # It owns the slices, and must outlive them.
    slices = [] if fat is None else list(fat)
    ends = (one.fat_offset + s.file_offset + s.file_size for one in slices for s in one.segments)
    if not slices or _is_truncated(path, ends):
        return None
    exports = {_c_name(symbol) for one in slices for symbol in one.exported_symbols}
    imports = {_c_name(symbol) for one in slices for symbol in one.imported_symbols}
    optional = MachO.LoadCommand.TYPE.ID_DYLIB, MachO.LoadCommand.TYPE.LOAD_WEAK_DYLIB
    needs = [each for one in slices for each in one.libraries if each.command not in optional]
    versions = [list(one.build_version.minos)[:2] for one in slices if one.build_version]
    return Binary(
        system="macOS",
        machines=[_machine(one.header.cpu_type) for one in slices],
        exports=sorted(exports - _MACH_O_LINKER_SYMBOLS),
        imports=sorted(imports - exports),
        needs=list(dict.fromkeys(_text(each.name) for each in needs)),
        search_path=[_text(each.path) for one in slices for each in one.rpaths],
        oldest_system=min(versions, default=None),
    )


def _read_pe(path: str) -> Binary | None:
    pe = PE.parse(path)
    if pe is None or _is_truncated(path, (part.offset + part.size for part in pe.sections)):
        return None
    table = pe.get_export()
    exports = [] if table is None else list(table.entries)
    return Binary(
        system="Windows",
        machines=[_machine(pe.header.machine)],
        exports=sorted(_text(each.name) or f"ordinal {each.ordinal}" for each in exports),
        imports=[_text(each.name) for library in pe.imports for each in library.entries],
        needs=[_text(library.name) for library in pe.imports],
        search_path=[],
    )


def _is_truncated(path: str, ends: Iterable[int]) -> bool:
    return max(ends, default=0) > Path(path).stat().st_size


def _machine(code: object) -> str:
    return str(code).rpartition(".")[2].lower()  # For an unknown machine LIEF gives a number.


def _c_name(symbol: MachO.Symbol) -> str:
    return _text(symbol.name).removeprefix("_")


def _text(name: str | bytes) -> str:
    """LIEF gives bytes where a name is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")
