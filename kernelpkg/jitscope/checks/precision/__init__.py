"""Which places of a float16 or quantized model cost accuracy, and a model with those places put back.

Start with `report`. `regions` cuts both graphs at their paired values, `mixing` joins regions from either side into one
run or one graph, and `reasons` says why a place hurts.
"""
