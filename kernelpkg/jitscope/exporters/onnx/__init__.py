"""Writes any graph that ONNX can express as an ONNX model.

Start with `model`. `write` takes a graph of ONNX's own ops to a `ModelProto`. Any other graph is first turned into one
by `translate`, which runs it on stand-in `arrays` and looks each core op up in the `table`.
`restore` adds what a loaded model's file said of itself.
"""
