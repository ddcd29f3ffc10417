"""Runs torch's OpInfo samples on a device and on the CPU, and compares the results.

Run it as `python -m support.opinfo`, in tests/.
A worker process does the work, and another takes over after an entry that crashes it.
"""

import argparse
import collections
import contextlib
import functools
import gc
import json
import subprocess
import sys
import warnings
from pathlib import Path

AGREES, AGREES_BY_FALLBACK = "agrees", "agrees, with fallback"
DIFFERS, RAISES, CRASHES = "differs", "raises", "crashes"

# Only the layout of what these return is defined.
UNINITIALIZED = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"

# With --dynamic, each sample also runs with its lengths above 1 changed in these ways.
RESIZINGS = (lambda n: n + 2, lambda n: 2 * n + 1, lambda n: 7, lambda n: 2)


def survey(*arguments):
    """Return each entry's outcome, and its error or the ops that fell back, by name."""
    outcomes = {}
    while True:
        command = [
            sys.executable,
            "-m",
            "support.opinfo",
            "--start",
            str(len(outcomes)),
            *arguments,
        ]
        worker = subprocess.run(
            command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=900
        )
        lines = [line[1:] for line in worker.stdout.splitlines() if line.startswith("@")]
        outcomes |= {name: tuple(rest) for name, *rest in map(json.loads, lines)}
        if worker.returncode == 0:
            return outcomes
        assert lines, worker.stderr


def without_aten_fallback(outcomes):
    """The entries that agree, and that the front end lowers to Ferrule's own ops.

    Such an op falls back to the CPU plugin, so these are the entries that need no fallback there,
    whichever device was surveyed. Only torch's ops have a dot in their names.
    """
    return [
        name
        for name, (outcome, fallbacks) in outcomes.items()
        if outcome in (AGREES, AGREES_BY_FALLBACK) and "." not in fallbacks
    ]


def report(outcomes, with_fallbacks=False):
    counts = collections.Counter(outcome for outcome, _ in outcomes.values())
    shown = {DIFFERS, RAISES, CRASHES} | ({AGREES_BY_FALLBACK} if with_fallbacks else set())
    lines = [f"{name} {how}: {why}" for name, (how, why) in outcomes.items() if how in shown]
    lines.append(f"{len(outcomes)} entries: {dict(counts)}")
    lines.append(
        f"{len(without_aten_fallback(outcomes))} agree with no fallback to torch's kernels"
    )
    return "\n".join(lines)


def drop_harness_overhead():
    """Each of these walks the stack or the heap, for every entry or sample. The samples stay."""
    import torch
    from torch.testing._internal import common_utils

    torch.manual_seed = torch.default_generator.manual_seed  # The device has no other generator.
    common_utils.extract_test_fn = lambda: None
    gc.freeze()


def work(options):
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    import ferrule as fr

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    device, dtype = fr.torch.use(options.device), getattr(torch, options.dtype)
    entries = [entry for entry in op_db if dtype in entry.supported_dtypes("cpu")]
    entries = [entry for entry in entries if entry.name in options.names or not options.names]
    drop_harness_overhead()
    for entry in entries[options.start :]:
        print("\n@" + json.dumps([entry.full_name, CRASHES, ""]), flush=True)
        try:
            with fr.fallback("allow"), fr.profile() as profile:
                for sample in spread(list(entry.sample_inputs("cpu", dtype)), options.samples):
                    compare(entry, sample, device, options.compiled, options.dynamic)
            fallbacks = sorted({total.op for total in profile.fallbacks})
            outcome = (AGREES_BY_FALLBACK if fallbacks else AGREES), " ".join(fallbacks)
        except Exception as error:
            remark = f"{type(error).__name__}: {' '.join(str(error).split())}"[:200]
            outcome = (DIFFERS if isinstance(error, AssertionError) else RAISES), remark
        print("\n@" + json.dumps([entry.full_name, *outcome]), flush=True)


def spread(samples, count):
    """The first, the last, and others evenly between."""
    places = {round(i * (len(samples) - 1) / max(count - 1, 1)) for i in range(count)}
    return [samples[place] for place in sorted(places)] if samples else []


def moved(x, device):
    """A copy with the same strides, in a copy of the whole storage."""
    import torch

    if isinstance(x, str | torch.device) and str(x) == "cpu":
        return device
    if not isinstance(x, torch.Tensor):
        return x
    if x.layout is not torch.strided:
        return x.to(device)
    whole = x.as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0)
    return whole.to(device, copy=True).as_strided(x.shape, x.stride(), x.storage_offset())


def resized(x, new_length):
    """A tensor's slices are repeated or dropped, so that its values stay in the op's domain."""
    import torch

    if not isinstance(x, torch.Tensor) or x.layout is not torch.strided:
        return x
    for axis, length in enumerate(x.shape):
        if length > 1:
            x = x.index_select(axis, torch.arange(new_length(length)) % length)
    return x * (1 - torch.rand(x.shape, dtype=x.dtype) / 8) if x.is_floating_point() else x


def compare(entry, sample, device, compiled, dynamic=False):
    import torch
    from torch.utils._pytree import tree_leaves, tree_map

    def run(call, place=torch.device("cpu"), function=entry):  # noqa: B008
        first, args, kwargs = tree_map(lambda x: moved(x, place), call)
        if entry.name == "tensor_split":  # Torch wants its indices on the CPU, for any device.
            args = call[1]
        torch.manual_seed(0)
        results = tree_leaves(function(first, *args, **kwargs))
        results = [x.cpu() if isinstance(x, torch.Tensor) else x for x in results]
        return [x.zero_() for x in results] if entry.name in UNINITIALIZED.split() else results

    function = entry
    if compiled or dynamic:
        torch.compiler.reset()
        function = torch.compile(
            lambda *a, **k: entry.op(*a, **k), backend="ferrule", dynamic=dynamic or None
        )
    given = sample.input, sample.args, sample.kwargs
    cases = [(given, run(given))]
    for new_length in RESIZINGS if dynamic else ():
        call = tree_map(functools.partial(resized, new_length=new_length), given)
        with contextlib.suppress(RuntimeError, ValueError, IndexError, AssertionError):
            cases.append((call, run(call)))  # Unless the other arguments do not suit the lengths.
    for call, expected in cases:
        actual = run(call, device, function)
        torch.testing.assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="custom:npu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=5, help="of each entry")
    parser.add_argument("--compiled", action="store_true", help="through torch.compile")
    parser.add_argument("--dynamic", action="store_true", help="compiled, at several shapes")
    parser.add_argument("--fallbacks", action="store_true", help="list those too")
    parser.add_argument("--start", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start is None:
        print(report(survey(*sys.argv[1:]), options.fallbacks))
    else:
        work(options)
