"""The side panels that several views use: what is said of `nodes`, `values`, `changes` and `definitions`."""
