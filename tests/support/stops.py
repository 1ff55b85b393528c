"""Where two runs in step stop."""

import numpy as np

import jitscope as jit

X = np.linspace(0.1, 1, 8)


def stops(a, b, inputs=(X,), carries=False, **options):
    """The first run's op and the turns at each difference, and the debugger at its end."""
    debugger, found = jit.debug(a, inputs, beside=b, **options), []
    debugger.break_on("difference")
    while not debugger.done:
        debugger.resume()
        if debugger.pair.is_difference:
            found.append((debugger.steps[debugger.pair.positions[0] - 1].node.op, *debugger.pair.turns))
            if carries:
                debugger.carry_over()
    return found, debugger
