"""Puts a graph on devices.

`transfers` adds the nodes that move values, `targets` gives each instruction its device, and `adapters` wraps kernels
so that they take device arrays.
"""
