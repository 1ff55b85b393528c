"""Gives other frameworks' ops their meaning, traits and peephole rules. Nothing here reads a file.

A dialect is imported when one of its ops is first asked about. Start with `onnx/ops/__init__.py`; `aten/` has the same
layout for torch.
"""
