"""Writes a scene as `svg` or `dot`. `style` holds the colours, and `text` shortens and measures labels."""
