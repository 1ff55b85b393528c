"""Whether a row's result depends on what it should not. `variants` makes the pairs of runs, and `check` judges them."""
