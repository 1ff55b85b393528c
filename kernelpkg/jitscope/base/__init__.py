"""Helpers that know only Python and NumPy, and nothing of graphs. Every other package may import them.

`trees` walks nested containers, `dtypes` classifies dtypes, `words` formats numbers for people, `files` writes a file
safely, `progress` names the progress callback, and `process` guards settings that the whole process shares.
"""
