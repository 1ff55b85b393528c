"""Records what other compilers do, pass by pass.

Start with `record`. Each other file holds the hooks of one library, which are private to it.
"""
