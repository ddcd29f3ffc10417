"""`ferrule run`"""

import os
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np
from numpy.typing import NDArray

import ferrule as fr
from ferrule import _devices
from ferrule._cli import builtin_network
from ferrule._dtypes import is_floating

if TYPE_CHECKING:
    from ferrule.onnx import TensorInfo

Results = dict[str, NDArray[Any]]

# Of the largest output: how far a device's result may be from the CPU's.
TOLERANCE = 1e-4


@click.command()
@click.argument("model", required=False, type=click.Path(readable=False, path_type=Path))
@click.option("--device", help="Such as cpu or custom:npu. [default: FERRULE_DEVICE, or cpu]")
@click.option("--input", "inputs", multiple=True, metavar="NAME=FILE.npy", help="A model input.")
@click.option("--output", type=Path, metavar="FILE.npz", help="Where to save the results.")
def run(
    model: Path | None, device: str | None, inputs: tuple[str, ...], output: Path | None
) -> None:
    """Run an ONNX MODEL, and show where each op ran and how long it took.

    With no MODEL, run a small built-in network and compare its result with the CPU's.
    With no --input, a model gets sample inputs.
    """
    files = _input_files(inputs)
    if model is None and files:
        raise click.UsageError("--input needs a MODEL")
    place = _devices.resolve(device)
    click.echo(f"Device: {place}, {place._plugin.description}")
    results = _run_builtin(place) if model is None else _run_model(model, place, files)
    if output is not None:
        _save(results, output)


def _run_builtin(device: fr.Device) -> Results:
    click.echo("Model: the built-in network")
    results = _profiled(partial(builtin_network.forward, builtin_network.seeded_arrays(device)))
    (actual,) = results.values()
    (expected,) = builtin_network.forward(builtin_network.seeded_arrays("cpu")).values()
    difference = np.abs(actual - expected.numpy()).max() / np.abs(expected.numpy()).max()
    detail = f"the largest difference is {difference:.1e} of the largest output"
    if not difference <= TOLERANCE:
        raise click.ClickException(f"the result differs from the CPU's: {detail}")
    click.echo(f"The result matches the CPU's: {detail}.")
    return results


def _run_model(path: Path, device: fr.Device, files: dict[str, Path]) -> Results:
    model = fr.onnx.load(path, device)
    click.echo(f"Model: {click.format_filename(path)}")
    inputs: dict[str, object] = {name: _read_array(name, file) for name, file in files.items()}
    if not files:
        inputs = {info.name: _sample(info, device) for info in model.inputs}
    return _profiled(partial(model.run, inputs))


def _profiled(forward: Callable[[], dict[str, fr.Array]]) -> Results:
    forward()  # The first run also traces decompositions and fills caches.
    with fr.profile() as profile:
        outputs = forward()
    click.echo(f"\n{profile}\n")
    for name, value in outputs.items():
        click.echo(f"Output {name!r}: {value.dtype} {value.shape}")
    return {name: value.numpy() for name, value in outputs.items()}


def _input_files(options: tuple[str, ...]) -> dict[str, Path]:
    files = {}
    for option in options:
        name, _, file = option.partition("=")
        if not name or not file:
            raise click.BadParameter(f"{option!r} is not NAME=FILE.npy", param_hint="--input")
        if name in files:
            raise click.BadParameter(f"{name!r} is given twice", param_hint="--input")
        files[name] = Path(os.path.expanduser(file))  # noqa: PTH111 (Path's raises for "~x")
    return files


def _read_array(name: str, path: Path) -> NDArray[Any]:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file)
    except Exception as error:  # NumPy lets through whatever parsing a damaged header raises.
        message = f"cannot read input {name!r} from {path} as a .npy file: {error}"
        raise click.ClickException(message) from None


def _sample(info: "TensorInfo", device: fr.Device) -> fr.Array:
    """Seeded normal floats, or ones, with 1 for each free length."""
    shape = tuple(length if isinstance(length, int) else 1 for length in info.shape or ())
    click.echo(f"Input {info.name!r}: a sample, {info.dtype} {shape}")
    values = fr.ones(shape, dtype=fr.float64, device="cpu")
    if is_floating(info.dtype):
        np.random.default_rng(0).standard_normal(out=values.numpy())
    return fr.asarray(values, dtype=info.dtype, device=device)


def _save(results: Results, path: Path) -> None:
    # np.savez would take an output named "file" for its own argument.
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, values in results.items():
                # The format has no bfloat16, and float32 holds each such value exactly.
                stored = values.astype(np.float32) if values.dtype.name == "bfloat16" else values
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, stored)
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
    click.echo(f"Saved to {click.format_filename(path)}")
