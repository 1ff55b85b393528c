"""The intermediate representation: the structure of a graph, with no knowledge of what its ops compute.

Start with `graph`, which defines values, nodes and blocks. `builder` makes and copies nodes, and `rewriter` is the only
way to edit a graph, since it logs every edit for undo. `text/` prints and parses graphs, and `saving/` writes files.
"""
