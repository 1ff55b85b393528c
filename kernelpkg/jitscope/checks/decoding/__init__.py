"""Greedy decoding on two sides. Start with `check`. `decoders` feeds one side, and `steps` judges both."""
