"""The file that `graph.save` writes. docs/file-format.md describes it."""
