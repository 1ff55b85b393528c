"""Reads PyTorch models. Start with `read`, which sends each kind of object or file to `fx` or to `script`.

Only the readers of live objects and of torch's own files need torch. `dump` reads a printed graph without it.
"""
