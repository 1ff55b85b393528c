"""Finds where two sides part, and why.

Start with `locate`. It takes the first step that stands out, which `sharpening` narrows down and `suspects` turns into
nodes. `shares` serves where no step stands out, and `controls` tells a runtime's fault from a model's. The table in
`explanations` has the causes that are tried on a `site`.
"""
