"""Chooses what shows of an outline, and where.

`scene` lists the visible boxes and edges, and `positions` has Graphviz place them, in the child process of `worker`.
"""
