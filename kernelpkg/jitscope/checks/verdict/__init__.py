"""Decides whether two runs agree: their results must, and no step inside may add more error than rounding does.

Start with `judge`. `inside` lines up the values of both runs as `steps`, and measures the local error of each with a
`replay` of its nodes. `allowance` measures what rounding gives at one step. `blocks` pairs the values inside loops,
branches and forks, and a `local_check` measures each.
"""
