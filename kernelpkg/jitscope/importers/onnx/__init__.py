"""ONNX: `convert` reads a model into a graph, and `ops` gives its nodes their meaning."""
