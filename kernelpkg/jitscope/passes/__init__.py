"""Rewrites graphs: the optimizer's passes, users' rules and decompositions.

Start with `pipeline`, which orders the passes and runs them until nothing changes. Each pass edits through a `Context`,
and `history` keeps what they did. Rules for ONNX's and torch's ops live in `jitscope.dialects`.
"""
