"""The form in which a graph runs. `instructions` defines a program, and `lowering` makes one from a graph."""
