import pytest

import ferrule as fr


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture(params=["cpu", "custom:npu"])
def target(request):
    """Each bundled device, as the default one and with fallback allowed."""
    with fr.fallback("allow"), fr.default_device(request.param) as device:
        yield device
