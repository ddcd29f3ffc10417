"""Loads a model, runs it on each file of inputs, and prints times and memory as JSON.

startup.py runs this in a fresh process, so it imports only the library that it is asked for. It
saves the first output of each run beside the inputs.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[dict[str, Any]], Any]


def import_ferrule(threads: int) -> Callable[[str], Run]:
    import ferrule as fr
    from ferrule import onnx

    def load(path: str) -> Run:
        fr.set_num_threads(threads)
        model = onnx.load(path, device="cpu")
        return lambda inputs: next(iter(model.run(inputs).values())).numpy()

    return load


def import_onnxruntime(threads: int) -> Callable[[str], Run]:
    import onnxruntime  # type: ignore[import-untyped]

    def load(path: str) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)[0]

    return load


def peak_memory() -> int:
    """Resident bytes, from Linux. `getrusage` would start from the peak of the parent."""
    (kib,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kib) * 1024


def main(library: str, threads: str, model: str, *files: str) -> None:
    feeds = [dict(np.load(file)) for file in files]
    importer = {"Ferrule": import_ferrule, "onnxruntime": import_onnxruntime}[library]
    start = time.perf_counter()
    load = importer(int(threads))
    imported = time.perf_counter()
    run = load(model)
    loaded = time.perf_counter()
    runs = []
    for file, inputs in zip(files, feeds, strict=True):
        before = time.perf_counter()
        result = run(inputs)
        seconds = time.perf_counter() - before
        runs.append({"seconds": seconds, "peak": peak_memory()})
        np.save(Path(file).with_suffix(f".{library}.npy"), result)
        del result
    print(json.dumps({"import": imported - start, "load": loaded - imported, "runs": runs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
