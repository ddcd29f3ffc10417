"""Stock DistributedDataParallel over gloo, with a rank on each NPU."""

import os
import subprocess
import sys

import torch

from support import ROOT
from support.networks import train, transformer

RANK = """
import os, sys, torch
import ferrule as fr
from support.networks import train, transformer

rank, folder = int(sys.argv[1]), sys.argv[2]
device = fr.torch.use(f"custom:npu:{rank}")
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
network, inputs, targets = (x.to(device) for x in transformer())
if rank == 1:
    torch.nn.init.zeros_(network.head.weight)  # For DDP to replace with rank 0's.
with fr.fallback("error"), fr.profile() as profile:
    parallel = torch.nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(parallel.parameters(), 0.1)
    train(parallel, inputs[rank::2], targets[rank::2], optimizer, 5)
assert {record.device for record in profile.records} - {"cpu"} == {f"custom:npu:{rank}"}

ranks = torch.empty(2, device=device)
torch.distributed.all_gather_into_tensor(ranks, torch.full((1,), rank + 1.0, device=device))
assert ranks.tolist() == [1, 2]
torch.distributed.barrier()
torch.save({name: x.cpu() for name, x in network.state_dict().items()}, f"{folder}/{rank}.pt")

if rank == 1:
    os._exit(9)
train(parallel, inputs[rank::2], targets[rank::2], optimizer, 1)
"""


def run_ranks(folder):
    """Return each one's exit code and errors."""
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, str(rank), folder],
            cwd=ROOT / "tests",
            env=os.environ | loopback,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        errors = [rank.communicate(timeout=240)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    return [rank.returncode for rank in ranks], errors


def test_two_ranks_equal_one_process_and_fail_when_one_dies(tmp_path):
    """One job serves for both, since each rank takes seconds to start."""
    codes, errors = run_ranks(tmp_path)
    assert codes == [1, 9], "\n".join(errors)
    assert "RuntimeError" in errors[0]
    assert "peer" in errors[0]

    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    network, inputs, targets = transformer()
    train(network, inputs, targets, torch.optim.SGD(network.parameters(), 0.1), 5)
    torch.testing.assert_close(first, network.state_dict())
