"""What a file may ask of the loader. Each limit is far above real models.

docs/reference/limits.md lists them."""

MAX_PROTOBUF_BYTES = (1 << 31) - 1
MAX_TEXT_BYTES = 1 << 28
MAX_BRACKETS = 150
"""How deep the brackets of a text may nest."""
MAX_NESTING = 64
"""How deep subgraphs and calls of local functions may nest, together."""
MAX_NODES = 2_000_000
"""Nodes in all, once local functions are inlined."""
MAX_DENSE_BYTES = 1 << 32
"""The size of a sparse tensor once it is made dense."""
