"""The parts of `jitscope.debug.diff`: pairing two graphs, and cutting what is left over into regions."""
