"""Lists all that Ferrule promises to Python programs and on the command line."""

import importlib
import inspect
import pkgutil
import re
import tempfile
from pathlib import Path

import click
import onnx

import ferrule as fr
from ferrule._check_headers.cli import _parser
from ferrule._cli import main
from ferrule._graph.passes import PASS_NAMES
from ferrule.torch._compile.backend import _OPTIONS
from support import ROOT
from support.models import save_linear_model, save_text_model


def members(thing):
    """By name, without what any exception or tuple has."""
    inherited = [dir(base) for base in (Exception, tuple) if isinstance(thing, base)]
    names = set(dir(thing)).difference(*inherited)
    return {name: getattr(thing, name) for name in sorted(names) if not name.startswith("_")}


def modules(package=fr):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_"):
            yield from modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def results():
    """An object of each class that users get, by the expression that gives it."""
    x = fr.eye(3, dtype=fr.float32)
    with fr.profile() as profile, fr.checking() as check:
        fr.exp(x)
    with tempfile.TemporaryDirectory() as folder:
        model = fr.onnx.load(save_linear_model(Path(folder, "model.onnx")))
        echo = save_text_model(
            Path(folder, "echo.onnx"), "(float[1] past) => (present) { present = Neg(past) }"
        )
        stateful = fr.onnx.load(echo).with_state(1)
        prepared = fr.onnx.backend.prepare(onnx.load(f"{folder}/model.onnx"))
    compiled = fr.compile(fr.exp)
    several = "eig", "eigh", "lu", "qr", "slogdet", "svd"
    return {
        "Array": x,
        "DType": x.dtype,
        "Device": x.device,
        "MismatchError": fr.MismatchError(""),
        "__array_namespace_info__()": fr.__array_namespace_info__(),
        "checking()": check,
        "compile()": compiled,
        "compile().explain()": compiled.explain(x),
        "compile().explain().nodes[]": compiled.explain(x).nodes[0],
        "custom_ops()[]": fr.custom_ops("npu")["ferrule.npu.decimate"],
        "finfo()": fr.finfo(fr.float32),
        "iinfo()": fr.iinfo(fr.int8),
        "memory_stats()": fr.memory_stats(),
        "onnx.Model": model,
        "onnx.Model.inputs[]": model.inputs[0],
        "onnx.StatefulModel": stateful,
        "onnx.backend.prepare()": prepared,
        "profile()": profile,
        "profile().records[]": profile.records[0],
        "profile().totals[]": profile.totals[0],
        "linalg.lstsq()": fr.linalg.lstsq(x, x),
        **{f"linalg.{name}()": getattr(fr.linalg, name)(x) for name in several},
        **{f"unique_{a}()": getattr(fr, f"unique_{a}")(x) for a in ("all", "counts", "inverse")},
    }


def python_names():
    owners = {module.__name__: module for module in list(modules())}
    owners |= {f"ferrule.{name}": result for name, result in results().items()}
    return {
        f"{prefix}.{name}": value
        for prefix, owner in owners.items()
        for name, value in members(owner).items()
    }


def described(name, value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
    if inspect.isclass(value) or not callable(value):
        return name
    parameters = inspect.signature(value).parameters.values()
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}"


def command_lines(command=main, words="ferrule"):
    for parameter in command.params:
        is_option = isinstance(parameter, click.Option)
        yield f"{words} {' '.join(parameter.opts) if is_option else parameter.name.upper()}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(subcommand, f"{words} {name}")


def environment_variables():
    sources = [*ROOT.glob("core/**/*"), *ROOT.glob("plugins/**/*")]
    texts = [path.read_text() for path in sources if path.suffix in (".py", ".c", ".cpp")]
    return set(re.findall(r'"(FERRULE_[A-Z_]+)"', "".join(texts)))


def listing():
    flags = [" ".join(action.option_strings) for action in _parser(None)._actions]
    lines = [
        *(described(name, value) for name, value in python_names().items()),
        *command_lines(),
        *(f"ferrule check-headers {flag}" for flag in flags),
        *(f"environment {name}" for name in environment_variables()),
        *(f"pass {name}" for name in PASS_NAMES),
        *(f"torch.compile option {name}" for name in _OPTIONS),
    ]
    return sorted(lines)


if __name__ == "__main__":
    print(*listing(), sep="\n")
