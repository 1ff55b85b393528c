"""Runs a program as tasks. Start with `interpreter`, which all executors share.

`threads` resumes tasks wherever one of the `launchers` puts them, and `streams` gives each task its device streams.
"""
