"""Pictures of graphs, with no browser involved.

    graph --flatten--> parts --fold--> outline --(which boxes are open)--> scene --layout--> SVG or DOT

An outline is a tree that holds every node. A scene is the few hundred boxes of it that show at one time.
Start with `convert`, which takes an object through `outline/`, `layout/` and `render/`.
"""
