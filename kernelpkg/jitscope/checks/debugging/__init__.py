"""Opens debuggers. `start` has `jit.debug`, `beside` compares two runs, and `links` says where both are to stop."""
