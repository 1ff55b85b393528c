"""From a graph to a picture: folding, layout, SVG, DOT and networkx."""
