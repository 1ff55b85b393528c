"""Records the passes of other libraries' compilers. All of that is in `compilers`."""
