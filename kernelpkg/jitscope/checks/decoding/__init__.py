"""Greedy decoding on two sides. `names` reads what a port is for, `decoders` feeds one side, and `steps` judges both."""
