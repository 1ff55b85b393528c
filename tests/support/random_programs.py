"""A seeded generator of race-free NumPy programs, with views, writes, branches, loops, forks and edge values.

Every array variable is 3×3, so that statements combine freely. A statement is kept only if the plain program still
runs with it, which weeds out what NumPy itself refuses, such as `bools -= bools`.
"""

import collections
import linecache
import random
import warnings

import numpy as np
import scipy.special

import jitscope as jit
from support.asserts import observe

DTYPES = ["float32", "float32", "float64", "int64", "int8", "bool"]
EDGES = [0.0, -0.0, 1.0, -1.0, np.nan, np.inf, -np.inf, 1e-40, 1e30, 0.5, 2.0, -3.0]
NUMBERS = ["0", "1", "0.0", "-0.0", "1.0", "2", "True", "False", "(1 + 1)", "np.float32(1)", "np.int8(0)", "n", "n + 0"]
HELPERS = """
def scaled(x, k=1):
    return x * k + 0
def same(x):
    return x
def both(x, y):
    return x + y, x.T
def bump(x):
    x += x
    return x
def fresh():
    return np.ones((3, 3)) * 2
def weighted(x, k=1):
    return x * k
def quiet(x, y):
    with np.errstate(all="ignore"):
        return x / y
settings = collections.UserDict(k=2)
def nested(x, y):
    inner = jit.fork(both, x, y)
    return np.abs(x) * jit.wait(inner)[0]
"""


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.arrays = ["a", "b", "c"]
        self.earlier = []  # expressions to use again, so that there is something for CSE to find
        self.count = 0
        self.sink_is_free = True

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def fill(self, templates, depth=0):
        pick = self.rng.choice
        parts = {
            "X": lambda: self.expression(depth + 1),
            "A": lambda: pick(self.arrays),
            "N": lambda: pick(NUMBERS),
            "D": lambda: f"np.{pick(DTYPES)}",
            "I": lambda: pick(["0", "1", "-1", "n % 3"]),
            "O": lambda: pick("+-*+*"),
            "C": lambda: self.condition(),
        }
        first, *rest = pick(templates).split("$")
        return first + "".join(parts[piece[0]]() + piece[1:] for piece in rest)

    def condition(self):
        return self.fill(
            ["n > 1", "True", "False", "1 < 2", "$A[0, 0] > 0", "$A is None", "n > 0 and True", "$A.ndim == 2"]
        )

    def expression(self, depth=0):
        if depth > 1 or (depth and self.rng.random() < 0.5):
            return self.rng.choice(self.arrays)
        usable = [text for text, needs in self.earlier if needs <= set(self.arrays)]
        if usable and self.rng.random() < 0.25:
            return self.rng.choice(usable)
        text = self.fill(
            [
                *["($X $O $X)", "($X $O ($N))", "(($N) $O $X)"] * 2,
                *["($X / ($N))", "($X == $X)", "($X @ $X)", "(-$X)", "np.cos($X)", "np.maximum($X, $X)", "np.abs($X)"],
                *["$X.T", "$X.T.T", "np.transpose($X, (1, 0))", "$X[::-1]", "$X[[2, 0, 1]]", "$X.reshape(3, 3)"],
                *["$X.astype($D)", "$X.astype($A.dtype)", "$X.astype($D, copy=False)", "np.asarray($X)", "$X.copy()"],
                *["($X - $X.sum(axis=$I % 2, keepdims=True))", "np.where($X > 0, $X, $N)", "($X * $A.shape[$I % 2])"],
                *["np.ones((3, 3), $D)", "(np.arange(9).reshape(3, 3) $O ($N))", "np.zeros_like($X)", "np.eye(3).T"],
                *["np.array([[1, 2, 3]] * 3)", "($X, $X)[$I % 2]", "[$X, $X][-1]", "($X if $C else $X)"],
                *["scaled($X)", "scaled($X, $N)", "same($X)", "both($X, $X)[1]", "fresh()"],
                "np.concatenate([$X[:1], $X[1:]])",
                *["weighted(**{'x': $X, 'k': $N})", "weighted($X, **options)", "($X * settings['k'])", "quiet($X, $X)"],
                *["($X + np.shares_memory($X, $X))", "($X * (np.asarray($A[0, 0]) * 1))", "scipy.special.cbrt($X)"],
                *["np.fft.fft2($X, axes=())", "np.polyder($X, 0)", "($X + len(settings))"],
            ],
            depth,
        )
        self.earlier.append((text, set(self.arrays)))
        return text

    def assignment(self, depth):
        value = self.expression()
        if depth or self.rng.random() < 0.3:
            return [f"{self.rng.choice(self.arrays)} = {value}"]
        self.arrays.append(self.name("v"))
        return [f"{self.arrays[-1]} = {value}"]

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth + 1, in_loop)]
        return ["    " + line for line in lines]

    def statement(self, depth=0, in_loop=False):
        kind = self.rng.choices(["assign", "write", "list", "if", "loop", "fork", "leave"], [9, 3, 2, 2, 2, 2, 1])[0]
        if kind == "write":
            writes = ["$A $O= $X", "$A[$I] = $N", "$A[:, $I] $O= $X[0]", "$A[...] = $X", "np.add($X, $N, out=$A)"]
            writes += ["np.maximum.accumulate($X, 0, None, $A)", "np.nancumsum($X, 1, None, $A)", "np.modf($X, $A)"]
            writes += ["np.choose(0, ($X, $X), $A[...])", "scipy.special.cbrt($X, $A)"]
            return [self.fill([*writes, "bump($A)", "$A.T[$I] = 1", "items[-1][0] = $N", "n += 1", "print($A[0, 0])"])]
        if kind == "list":
            return [
                self.fill(
                    [
                        "items.append($X)",
                        "items[0] = $X",
                        "$A = items[$I % len(items)]",
                        "options['k'] = $N",
                        "items = items + [$X]",
                    ]
                )
            ]
        if kind == "leave":
            leave = self.rng.choice(["break", "continue"]) if in_loop and self.rng.random() < 0.8 else self.result()
            return [f"if {self.fill(['n > 2', '$A[1, 1] > 1', 'False'])}:", f"    {leave}"]
        if kind == "if" and depth < 2:
            return [f"if {self.condition()}:", *self.block(depth, in_loop), "else:", *self.block(depth, in_loop)]
        if kind == "loop" and depth < 2:
            counter = self.name("i")
            if self.rng.random() < 0.7:
                return [f"for {counter} in range({self.rng.choice(['0', '2', 'n % 3'])}):", *self.block(depth, True)]
            return [f"{counter} = 0", f"while {counter} < 2:", f"    {counter} += 1", *self.block(depth, True)]
        return self.fork(depth) if kind == "fork" else self.assignment(depth)

    def fork(self, depth):
        """Nothing writes to what a fork reads before its wait, and nothing reads what it writes."""
        future, choice = self.name("f"), self.rng.random()
        if choice < 0.15 and not depth and self.sink_is_free:
            self.sink_is_free = False
            return ["jit.fork(bump, sink)"]
        if choice < 0.3:
            return [self.fill([f"{future} = jit.fork(bump, $A)"]), f"jit.wait({future})"]
        if choice < 0.5:
            start = self.fill([f"{future} = [jit.fork(scaled, $X, k) for k in range(2)]"])
            return [start, self.fill([f"$A = jit.wait({future}[0]) $O {future}[1].wait()"])]
        start = self.fill(
            ["jit.fork(nested, $X, $X)", "jit.fork(np.add, $X, $N)", "jit.fork(same, $X)", "jit.fork(fresh)"]
        )
        return [f"{future} = {start}", *self.assignment(depth), self.fill([f"$A = jit.wait({future})"])]

    def result(self):
        values = [self.expression(self.rng.randint(0, 2)) for _ in range(self.rng.randint(1, 3))]
        return f"return {', '.join(values)}{self.rng.choice(['', '', ', items', ', n + 1 + 2'])}"

    def inputs(self):
        def array():
            dtype = self.rng.choice(DTYPES)
            pool = EDGES if dtype.startswith("float") else [0, 1, -1, 2, 127]
            return np.array(self.rng.choices(pool, k=9)).astype(dtype).reshape(3, 3)

        a, b = array(), array()
        return a, b, self.rng.choice([array(), array(), array().T, a, b.T]), self.rng.randint(0, 3), array()


def _define(lines, seed):
    source = HELPERS + "def program(a, b, c, n, sink):\n" + "".join(f"    {line}\n" for line in lines)
    name, scope = f"<program {seed}>", {"np": np, "jit": jit, "__name__": "generated"}
    scope |= {"collections": collections, "scipy": scipy}
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), scope)
    return scope["program"], source


def generate(seed):
    """A function, its source and its inputs."""
    generator = Generator(seed)
    inputs, lines = generator.inputs(), ["items = [a]", "options = {}"]

    def runs(candidate):
        try:
            with warnings.catch_warnings(action="ignore"):
                observe(_define(candidate, seed)[0], inputs)
        except (TypeError, ValueError, OverflowError):
            return False
        return True

    for _ in range(generator.rng.randint(3, 12)):
        arrays = list(generator.arrays)
        more = generator.statement()
        if runs(lines + more):
            lines += more
        else:
            generator.arrays = arrays
    while not runs([*lines, result := generator.result()]):
        pass
    return *_define([*lines, result], seed), inputs
