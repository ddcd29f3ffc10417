"""Runs the node cases of the onnx package on the GPU with no fallback, in a process for each core.

A case may be refused at load, or need a fallback. Any other error fails, as a wrong result does.
If it is terminated, or a worker crashes, it still counts the cases that have ended.
"""

import argparse
import multiprocessing
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed

import ferrule as fr
from ferrule._kit.child import interrupted_by_termination
from support.node_cases import node_cases, outcome  # type: ignore[import-not-found]


def run(index: int) -> str:
    case = node_cases()[index]
    try:
        with fr.default_device("cuda"), fr.fallback("error"):
            return str(outcome(case))
    except Exception as error:
        print(f"- {case.name}: {' '.join(repr(error).split())[:500]}")
        return "FAILED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="only a few cases")
    stride = 400 if parser.parse_args().rehearse else 1
    os.environ |= {"FERRULE_ONNXRUNTIME": "0", "OMP_NUM_THREADS": "1"}
    # The workers inherit the cases, which take seconds to make. No device is open yet.
    indices, forking = range(0, len(node_cases()), stride), multiprocessing.get_context("fork")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), forking) as pool:
        futures, counts = [pool.submit(run, index) for index in indices], Counter[str]()
        try:
            with interrupted_by_termination():
                for future in as_completed(futures):
                    counts[future.result()] += 1
        finally:
            counts["not run"] = len(futures) - counts.total()
            print(", ".join(f"{name}: {count}" for name, count in counts.most_common()), flush=True)
            pool.shutdown(wait=False, cancel_futures=True)
    raise SystemExit(1 if counts["FAILED"] or not counts["passed"] else 0)


if __name__ == "__main__":
    main()
