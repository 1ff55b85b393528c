"""Which places of a float16 or quantized model cost accuracy, and a model with those places put back.

Start with `ranking`, which makes the `report`. `regions` cuts both graphs at their paired values, and `mixing` joins
regions from either side into one run or one graph, which `trials` measures. `reasons` says why a place hurts, and
`exclusion` names places as a quantizer wants them.
"""
