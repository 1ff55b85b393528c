"""Turns a graph into an outline: a tree of boxes that holds every node.

`parts` defines the tree. `flatten` builds it from a graph, or `merge` from a diff, and `fold` adds the boxes that keep
a large picture small.
"""
