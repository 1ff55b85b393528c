"""Pictures of things other than one graph: rewrites, chains, an arena, and the decomposition registry."""
