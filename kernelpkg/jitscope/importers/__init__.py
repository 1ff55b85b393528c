"""Graphs from the files and objects of other frameworks."""
