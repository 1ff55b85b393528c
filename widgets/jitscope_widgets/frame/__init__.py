"""What all views share. Start with `view`, the base class; `canvas` adds a drawn graph to it.

`panels` and `menus` are the plain data with which a view describes its page.
"""
