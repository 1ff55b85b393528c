"""Reads ONNX models. Start with `convert`, which turns a `ModelProto` into a graph."""
