"""Unpacks a wheel that may be damaged."""

import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

MAX_FILES = 100_000
MAX_UNPACKED_BYTES = 8 << 30
MAX_TEXT_BYTES = 1 << 20

# What zipfile raises for damaged input. RuntimeError covers encryption and unknown versions.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_INSTALLED_AT_THE_ROOT = re.compile(r"^[^/]+\.data/(purelib|platlib)/")


class WheelError(Exception):
    """The wheel cannot be read any further."""


@dataclass(frozen=True)
class Wheel:
    tags: frozenset[Tag]  # From its file name.
    dist_info: str
    files: dict[str, Path]  # From each path in site-packages to an unpacked copy.

    def read(self, name: str) -> bytes:
        """The content of a small file, such as metadata or Python source."""
        if (size := self.files[name].stat().st_size) > MAX_TEXT_BYTES:
            raise WheelError(f"{name} has {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
        return self.files[name].read_bytes()


def unpack(path: Path, scratch: Path) -> Wheel:
    """The copies in `scratch` are numbered, so no name in the wheel is ever used as a path."""
    try:
        project, _, _, tags = parse_wheel_filename(path.name)
    except InvalidWheelFilename:
        raise WheelError("its name is not like NAME-VERSION-py3-none-PLATFORM.whl") from None
    if odd := sorted(tag.platform for tag in tags if not re.fullmatch(r"\w+", tag.platform)):
        raise WheelError(f"its name ends in {odd[0]!r}, which is no platform: was it renamed?")
    try:
        with zipfile.ZipFile(path) as archive:
            members = _checked_members(archive)
            dist_info = _dist_info(members, project)
            files = {name: scratch / str(number) for number, name in enumerate(members)}
            for name, member in members.items():
                with archive.open(member) as source, files[name].open("wb") as copy:
                    shutil.copyfileobj(source, copy)
    except _ZIP_ERRORS as error:
        raise WheelError(f"it cannot be unpacked: {str(error) or 'it ends too soon'}") from None
    return Wheel(tags, dist_info, files)


def _checked_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    files = [member for member in archive.infolist() if not member.filename.endswith("/")]
    if len(files) > MAX_FILES:
        raise WheelError(f"it has {len(files):,} files, and the limit is {MAX_FILES:,}")
    if (size := sum(member.file_size for member in files)) > MAX_UNPACKED_BYTES:
        raise WheelError(f"it unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}")
    members: dict[str, zipfile.ZipInfo] = {}
    for member in files:
        name = _INSTALLED_AT_THE_ROOT.sub("", member.filename)
        on_any_system = PureWindowsPath(name)
        if on_any_system.anchor or ".." in on_any_system.parts:
            raise WheelError(f"{name} would be installed outside site-packages")
        if name in members:
            raise WheelError(f"it holds {name} twice")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise WheelError(f"{name} is compressed by a method other than deflate")
        members[name] = member
    return members


def _dist_info(members: dict[str, zipfile.ZipInfo], project: str) -> str:
    tops = {name.partition("/")[0] for name in members}
    folders = sorted(top for top in tops if top.endswith(".dist-info"))
    if len(folders) != 1:
        raise WheelError(f"it must have one .dist-info folder, and has {len(folders)}")
    (folder,) = folders
    if canonicalize_name(folder.removesuffix(".dist-info").rpartition("-")[0]) != project:
        raise WheelError(f"its name says {project}, but it holds {folder}")
    for required in ("METADATA", "WHEEL", "RECORD"):
        if f"{folder}/{required}" not in members:
            raise WheelError(f"it lacks {folder}/{required}")
    return folder
