"""Writes graphs in other frameworks' formats. `onnx` writes a graph of ONNX ops as an ONNX model."""
