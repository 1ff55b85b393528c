"""The text form of a graph, which docs/internals/ir.md describes. `printer` writes it and `parser` reads it back."""
