"""Runs one graph.

Start with `executors`. An executor adds transfers between devices (`placement/`), lowers the graph to a program
(`program/`), and runs that on the interpreter (`tasks/`). `static/` adds a memory plan and fused kernels, and
`parallel/` a scheduler of chains. `function` is what `jit.script` gives.
"""
