"""Turns a traced JAX function into an ONNX graph."""
