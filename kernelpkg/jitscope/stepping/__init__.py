"""Runs a graph one op at a time, on a real executor.

Start with `debugger`, which moves a `cursor` through a run. `run` steps the tasks in a chosen order, and `recording`
keeps the values so that the debugger can go back. `preview` lets a view see the next positions before the run gets
there. `paired` moves two runs in step, by the `strides` from one pair of values to the next.
"""
