"""The `onnx.backend` interface, which ONNX's own test runner drives.

Models run on Ferrule's default device. The interface can name only "CPU" and "CUDA", and here
"CPU" stands for that default, whichever it is.
"""

from ferrule.onnx._backend import Backend as _Backend

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
