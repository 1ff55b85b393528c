"""Makes a graph from Python: from a function's source (`jit.script`), from one run (`trace`), or from a `net`.

Start with `functions`, the way in for `jit.script`. It makes an `Emitter` for each graph, which holds all the state.
The modules in between are plain functions that take that emitter, and each imports only from those below it:

    functions     one graph for each function that is reached
    statements    a handler for each kind of statement
    expressions   a handler for each kind of expression
    callables     finds out what a call's target is
    library       calls of NumPy and of Python's built-ins, some of which `prelude` spells out in Python
    calls         calls of ops, methods, Python functions and finished graphs
    emitter       adds nodes, keeps the variables, and joins two paths in an `if`
    entries       what a name can stand for: a run-time value, or something known at compile time
    objects       what is read from the user's objects, and when
    source        finds a function's text

To compile more of Python's syntax, write a handler and list it in `_HANDLERS` of `statements` or `expressions`.
"""
