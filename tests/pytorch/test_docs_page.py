"""The examples in docs/using/distributed.md run."""

import re
import socket
import sys

import numpy as np
import torch

import ferrule as fr
from support import ROOT, run
from support.arrays import sample
from support.models import save_linear_model

PAGE = (ROOT / "docs/using/distributed.md").read_text()


def script_with(word):
    (script,) = [x for x in re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL) if word in x]
    return script


def test_torchrun_gives_both_ranks_the_same_gradients(tmp_path):
    save = "torch.save(network.module.weight.grad.cpu(), os.environ['RANK'])"
    (tmp_path / "train.py").write_text(script_with("gloo") + save)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    run(
        sys.executable,
        "-m",
        "torch.distributed.run",
        *options,
        "train.py",
        cwd=tmp_path,
        **loopback,
    )
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    assert first.any()
    assert torch.equal(first, second)


def test_two_dask_workers_equal_one_process(tmp_path):
    script = script_with("dask")
    devices = "client.gather(client.map(lambda x: x.device, list(copies.values())))"
    (tmp_path / "spread.py").write_text(f"{script}        print(*{devices})\n")
    np.save(tmp_path / "inputs.npy", inputs := sample((37, 3)))
    model = fr.onnx.load(save_linear_model(tmp_path / "model.onnx"), "custom:npu")

    printed = run(sys.executable, "spread.py", cwd=tmp_path).stdout
    assert printed.split() == ["custom:npu:0", "custom:npu:1"]
    expected = model.run({"x": inputs})["y"].numpy()
    np.testing.assert_array_equal(np.load(tmp_path / "outputs.npy"), expected)
