"""Reads PyTorch models. Start with `read`, which sends each kind of object or file to `fx` or to `script`.
`pt2` reads an archive into the `program` that `fx` takes.

Only the readers of live objects and of torch's own files need torch. `dump` reads a printed graph without it.
"""
