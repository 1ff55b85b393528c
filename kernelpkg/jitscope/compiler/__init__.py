"""Makes a graph from Python: from a function's source (`jit.script`), from one run (`jit.trace`), or from a net.

Start with `functions`, which compiles one function. It walks the syntax tree with `statements` and `expressions`, and
`emitter` adds the nodes. `entries` says what a name can stand for while a function is compiled.
"""
