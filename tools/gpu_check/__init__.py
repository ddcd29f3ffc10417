"""Checks and times ferrule-cuda on a GPU. tools/gpu_bundle.py packs it with all that it needs.

runner.py       the bundle's entry point: the list of steps, and their time limits
libraries.py    names the machine, and opens each of NVIDIA's libraries
graphs.py       a compiled network that must become a CUDA graph
exchange.py     DLPack with PyTorch and CuPy
conformance.py  the conformance suite, on every core
long_rows.py    kernels whose blocks share a row, at full size
onnx_cases.py   the node cases of the onnx package, on every core
benchmark.py    times beside PyTorch and CuPy, with the networks of networks.py
"""
