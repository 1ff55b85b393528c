"""One view for each kind of object. `graph` is the simplest, and the one to read first."""
