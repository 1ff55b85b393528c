"""The file that `graph.save` writes. docs/internals/file-format.md describes it."""
