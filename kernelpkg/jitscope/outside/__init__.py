"""Drives other libraries' runtimes: onnxruntime, eager torch, and a dump of values from anywhere else.

`compilers/` records the passes of other compilers.

Start with `runtime`, the small interface that they share, and `choose`, which picks one for a model. The private
hooks of each library are in `ort_engine` and `torch_recorder`.
"""
