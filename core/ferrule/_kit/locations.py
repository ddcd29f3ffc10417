"""Where the public headers and the CMake functions are installed."""

from pathlib import Path

from ferrule import _core

# The build installs them beside the extension. In an editable install this file is elsewhere.
EXTENSION_API = Path(_core.__file__).with_name("extension_api")
INCLUDE_DIR = EXTENSION_API / "include"
CMAKE_DIR = EXTENSION_API / "cmake"
