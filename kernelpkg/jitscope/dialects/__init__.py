"""Gives other frameworks' ops their meaning, traits and peephole rules. Nothing here reads a file.

A dialect is imported when one of its ops is first asked about. Start with `onnx/ops/__init__.py`; `aten/` has the same
layout for torch.
"""

from jitscope.ops.record import add_dialect

add_dialect("jitscope.dialects.aten.ops")
add_dialect("jitscope.dialects.onnx.ops", constant_op="onnx::Constant", implied_domain="onnx")
