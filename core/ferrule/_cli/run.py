"""`ferrule run`"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click
import numpy as np
from numpy.typing import NDArray

import ferrule as fr
from ferrule._base.dtypes import is_floating
from ferrule._base.names import user_path
from ferrule._base.npz import save_arrays
from ferrule._base.tracing import labelled
from ferrule._cli import builtin_network
from ferrule._device import devices

if TYPE_CHECKING:
    from ferrule._graph import Explanation
    from ferrule.onnx._ir import TensorInfo

Results = dict[str, Any]  # NumPy arrays, or onnxruntime's other objects.
T = TypeVar("T")

# How far a device's result may be from the CPU's, relative to the largest output.
TOLERANCE = 1e-4


class _Network(NamedTuple):
    forward: Callable[[], dict[str, Any]]
    explain: Callable[[], "Explanation"]


@click.command(short_help="Run a model, and show where each op ran.")
@click.argument("model", required=False, type=click.Path(readable=False, path_type=Path))
@click.option(
    "--device", metavar="NAME", help="Such as custom:npu. [default: FERRULE_DEVICE, or cpu]"
)
@click.option("--input", "inputs", multiple=True, metavar="NAME=FILE.npy", help="A model input.")
@click.option("--output", type=user_path, metavar="FILE.npz", help="Where to save the results.")
@click.option("--explain", is_flag=True, help="Show what is fused, and where each node runs.")
@click.option(
    "--picture", type=user_path, metavar="FILE.svg", help="Draw the plan: .dot, .svg, .png or .pdf."
)
@click.option(
    "--disable-pass", "disabled", multiple=True, metavar="NAME", help="Switch a compiler pass off."
)
@click.option(
    "--trace", type=user_path, metavar="FILE.json", help="Save a trace that Perfetto opens."
)
@click.option("--check", is_flag=True, help="Repeat each device op on the CPU, until one differs.")
def run(
    model: Path | None,
    device: str | None,
    inputs: tuple[str, ...],
    output: Path | None,
    explain: bool,
    picture: Path | None,
    disabled: tuple[str, ...],
    trace: Path | None,
    check: bool,
) -> None:
    """Run an ONNX MODEL, and show where each op ran and how long it took.

    With no MODEL, run a small built-in network and compare its result with the CPU's.
    With no --input, a model gets sample inputs.
    """
    files = _input_files(inputs)
    if model is None and files:
        raise click.UsageError("--input needs a MODEL")
    _check_passes(disabled)
    place = devices.resolve(device)
    if check and place._is_host:
        raise click.UsageError(
            "--check compares a device with the CPU, so it needs another --device"
        )
    click.echo(f"Device: {place}, {place._plugin.description}")
    if model is None:
        network = _builtin(place, disabled, compiled=bool(explain or picture or disabled))
    else:
        network = _model(model, place, files, disabled)

    # The first run also compiles and fills caches, so the second is the one to time.
    with fr.checking() if check else nullcontext() as checked:
        network.forward()
    if checked is not None:
        click.echo(f"Checked {checked.calls} kernel and engine calls: each agrees with the CPU.")
    if explain:
        click.echo(f"\n{network.explain()}")
    if picture is not None:
        _save(picture, network.explain().save)
    results = _profiled(network, trace)
    if model is None:
        _compare_with_cpu(results)
    if output is not None:
        arrays = {name: _storable(name, value) for name, value in results.items()}
        for name, key in _save(output, partial(save_arrays, arrays=arrays)).items():
            if key != name:
                click.echo(f"Output {name!r} has the key {key!r}: a file cannot have its name")


def _check_passes(names: tuple[str, ...]) -> None:
    if names:
        from ferrule._graph.passes import checked_passes

        try:
            checked_passes(names)
        except fr.ArgumentError as error:
            raise click.BadParameter(str(error), param_hint="--disable-pass") from None


def _builtin(device: fr.Device, disabled: tuple[str, ...], *, compiled: bool) -> _Network:
    """Op by op, its profile shows a vendor each layer under its own name."""
    click.echo("Model: the built-in network")
    arrays = builtin_network.seeded_arrays(device)

    def forward(images: fr.Array) -> dict[str, fr.Array]:
        with labelled(""):
            return builtin_network.forward(arrays | {"images": images})

    plan, images = fr.compile(forward, disable_passes=disabled), arrays["images"]
    return _Network(partial(plan if compiled else forward, images), partial(plan.explain, images))


def _compare_with_cpu(results: Results) -> None:
    (actual,) = results.values()
    (expected,) = builtin_network.forward(builtin_network.seeded_arrays("cpu")).values()
    difference = np.abs(actual - expected.numpy()).max() / np.abs(expected.numpy()).max()
    detail = f"the largest difference is {difference:.1e} of the largest output"
    if not difference <= TOLERANCE:
        raise click.ClickException(f"the result differs from the CPU's: {detail}")
    click.echo(f"The result matches the CPU's: {detail}.")


def _model(
    path: Path, device: fr.Device, files: dict[str, Path], disabled: tuple[str, ...]
) -> _Network:
    model = fr.onnx.load(path, device, disable_passes=disabled)
    click.echo(f"Model: {click.format_filename(path)}")
    inputs: dict[str, object] = {name: _read_array(name, file) for name, file in files.items()}
    if not files:
        inputs = {info.name: _sample(info, device) for info in model.inputs}
    return _Network(partial(model.run, inputs), partial(model.explain, inputs))


def _profiled(network: _Network, trace: Path | None) -> Results:
    with fr.profile() as profile:
        outputs = network.forward()
    click.echo(f"\n{profile}\n")
    if trace is not None:
        _save(trace, profile.save)
    for name, value in outputs.items():
        click.echo(f"Output {name!r}: {_described(value)}")
    return {name: x.numpy() if isinstance(x, fr.Array) else x for name, x in outputs.items()}


def _described(value: object) -> str:
    if isinstance(value, fr.Array | np.ndarray):
        is_text = isinstance(value, np.ndarray) and value.dtype == object
        return f"{'string' if is_text else value.dtype} {value.shape}"
    if isinstance(value, list | dict):
        return f"a {'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    return "an empty optional"


def _storable(name: str, value: Any) -> NDArray[Any]:
    """As an array that needs no pickle. ZipMap's maps become records, with a field for each key."""
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return value.astype(str)
        return value if value.dtype.isbuiltin == 1 else value.astype(np.float32)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        columns = [np.array([row[key] for row in value]) for key in value[0]]
        fields = [(str(key), x.dtype) for key, x in zip(value[0], columns, strict=True)]
        return np.array(list(zip(*columns, strict=True)), fields)
    raise click.ClickException(f"a .npz file cannot hold the output {name!r}, {_described(value)}")


def _input_files(options: tuple[str, ...]) -> dict[str, Path]:
    files = {}
    for option in options:
        name, _, file = option.partition("=")
        if not name or not file:
            raise click.BadParameter(f"{option!r} is not NAME=FILE.npy", param_hint="--input")
        if name in files:
            raise click.BadParameter(f"{name!r} is given twice", param_hint="--input")
        files[name] = user_path(file)
    return files


def _read_array(name: str, path: Path) -> NDArray[Any]:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file)
    except Exception as error:  # NumPy lets through whatever parsing a damaged header raises.
        message = f"cannot read input {name!r} from {path} as a .npy file: {error}"
        raise click.ClickException(message) from None


def _sample(info: "TensorInfo", device: fr.Device) -> object:
    """Seeded normal floats, or ones, with 1 for each free length."""
    if isinstance(info.dtype, str) and info.dtype != "tensor(string)":
        raise click.ClickException(f"cannot make a sample of {info.name!r}, which is {info.dtype}")
    shape = tuple(length if isinstance(length, int) else 1 for length in info.shape or ())
    click.echo(f"Input {info.name!r}: a sample, {info.dtype} {shape}")
    if isinstance(info.dtype, str):
        return np.full(shape, "1", object)
    values = fr.ones(shape, dtype=fr.float64, device="cpu")
    if is_floating(info.dtype):
        np.random.default_rng(0).standard_normal(out=values.numpy())
    return fr.asarray(values, dtype=info.dtype, device=device)


def _save(path: Path, write: Callable[[Path], T]) -> T:
    try:
        result = write(path)
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
    click.echo(f"Saved to {click.format_filename(path)}")
    return result
