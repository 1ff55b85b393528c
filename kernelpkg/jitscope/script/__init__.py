"""From Python source, or from one traced run, to a graph."""
