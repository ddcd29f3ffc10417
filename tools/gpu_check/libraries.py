"""Names the machine, and fails unless the plugin can open each of NVIDIA's libraries."""

import os
import platform
import re
from pathlib import Path

import ferrule as fr


def main() -> None:
    device = fr.empty(0, device="cuda").device
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"- {device._plugin.description}")
    print(f"- {len(os.sched_getaffinity(0))} cores of {(processor or [platform.machine()])[0]}")
    print(f"- Python {platform.python_version()}")
    has_failed = False
    for library in ("nvrtc", "cublas", "cusolver", "cudnn"):
        try:
            fr.configure("cuda", require=library)
        except fr.FerruleError as error:
            print(f"- FAILED to open {library}: {error}")
            has_failed = True
    opened = re.findall(r"/\S*/lib(?:cu|nvrtc)\S*", Path("/proc/self/maps").read_text())
    print("- Opened:", ", ".join(sorted({Path(file).name for file in opened})))
    raise SystemExit(1 if has_failed else 0)


if __name__ == "__main__":
    main()
