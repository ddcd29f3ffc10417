"""The front end's caches are bounded in bytes, and `empty_cache` empties them."""

import gc
import tracemalloc

import torch
from torch import nn
from torch.testing import assert_close

import ferrule as fr
from ferrule.torch._eager import layout_cache


def test_cached_layouts_are_bounded_and_emptied(npu, monkeypatch):
    def held():
        """Python's own count of the memory that was allocated for signatures and layouts."""
        ours = tracemalloc.Filter(True, "*/ferrule/torch/*")
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([ours]).traces)

    def concatenate(lengths):
        for length in lengths:
            assert torch.cat([x[:length]] * 30).shape == (30 * length,)

    monkeypatch.setattr(layout_cache, "MAX_BYTES", limit := 50_000)
    x = torch.zeros(100, device=npu)
    concatenate([1])
    fr.empty_cache("custom:npu")
    tracemalloc.start()
    try:
        concatenate(range(2, 42))
        gc.collect()  # It also empties the interpreter's free lists.
        full = held()
        fr.empty_cache("custom:npu")
        gc.collect()
        assert held() < limit / 10 < full <= limit
    finally:
        tracemalloc.stop()


@torch.no_grad()
def test_empty_cache_drops_the_back_ends_weights_and_plans(compiled):
    def live_after_emptying(device):
        fr.synchronize("custom:npu")
        fr.empty_cache(device)
        return fr.memory_stats("custom:npu").live

    layer, x = nn.Linear(256, 256), torch.randn(2, 256)
    gc.collect()
    fast, before = compiled(layer), live_after_emptying("custom:npu")
    for _ in range(2):
        assert_close(fast(x), layer(x))
        assert live_after_emptying("cpu") >= before + layer.weight.nbytes
        assert live_after_emptying("custom:npu") <= before + 4096
        layer.weight.data[3, 5] += 1
