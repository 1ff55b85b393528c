"""Rewrites of a graph, and their history."""
