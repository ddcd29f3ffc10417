"""The array functions: argument handling in Python, over the op layer in `_core.ops`."""
