"""Puts what a check found into words, JSON and files. Start with `sentences`."""
