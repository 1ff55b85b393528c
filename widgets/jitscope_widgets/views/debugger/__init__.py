"""The debugger's view. `view` puts the page together from the other modules here."""
