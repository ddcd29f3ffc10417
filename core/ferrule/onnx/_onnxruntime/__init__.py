"""Runs the nodes that Ferrule cannot convert through onnxruntime, as fallback."""
