"""A view as one HTML file that needs no kernel.

Folding, layout and the pages are made in Python, so a twin of the view is worked through all its states and its
replies are recorded. static/replay.js plays them back to the same shell that a notebook has.
"""

from jitscope_widgets.offline.document import to_html

__all__ = ["to_html"]
