import logging

import pytest
import torch

import ferrule as fr

# pytest gives a handler to each logger that does not propagate. Torch would then print every graph
# for this one, which makes compiling far slower.
TRACE_LOG = logging.getLogger("torch.__trace")
TRACE_LOG.propagate = True
TRACE_LOG.handlers.clear()


@pytest.fixture
def npu():
    """The torch device, with fallback refused."""
    with fr.fallback("error"):
        yield fr.torch.use("custom:npu")


@pytest.fixture
def compiled():
    """Compiles for a device, with fallback refused and nothing left from other tests."""
    torch.compiler.reset()

    def compile_for(function, device="custom:npu", keep_weights=True, **settings):
        options = {"device": device, "keep_weights": keep_weights}
        return torch.compile(function, backend="ferrule", options=options, **settings)

    with fr.fallback("error"):
        yield compile_for
