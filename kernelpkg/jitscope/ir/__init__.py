"""The graph, its types, its text form, and the rewriter through which it is edited."""
