"""Plain Python and NumPy programs. Each is its own reference, and `CASES` pairs it with inputs."""

import collections
import copy
import functools
import itertools
import math
import operator

import numpy as np

import jitscope as jit

CASES = []
_rng = np.random.default_rng(0)
M, N = _rng.standard_normal((2, 3, 4)).astype(np.float32)
V = _rng.standard_normal(4)
INTS = np.array([[3, -1, 4], [1, -5, 9]])
WEIGHT = _rng.standard_normal((4, 4))
SCALE = 0.5
TABLE = {"w": WEIGHT, "k": 3}


def case(*input_sets):
    def add(function):
        CASES.extend((function, inputs) for inputs in input_sets)
        return function

    return add


@case((M, N), (INTS, INTS + 7), (7, 2), (M, 2))
def operators(a, b):
    return a + b, a - b, a * b, a / b, a // b, a % b, a**2, -a, +a, abs(a), a < b, a >= b, a == b, a != b


@case((INTS, 2), (INTS > 0, INTS > 3), (12, 5))
def bit_operators(a, b):
    return a & b, a | b, a ^ b, ~a, a << b, a >> b


@case((1, 2), ([1], [2]))
def functions_differ_from_operators(a, b):
    return a + b, np.add(a, b), np.multiply(a, 2), a * 2, np.power(a, 2)


@case((np.array([-0.0, -np.inf, 4.0]),), (np.array([True, False]),))
def power_has_fast_paths(x):
    return x**0.5, np.power(x, 0.5), x**2, np.power(x, 2)


@case((M,), (INTS,))
def reductions(x):
    axis = x.ndim - 1
    return (
        x.sum(),
        np.sum(x, 0),
        x.mean(axis=axis, keepdims=True),
        np.var(x, axis=(0, 1), ddof=1),
        x.std(0),
        x.max(axis=-1),
        np.amin(x),
        x.argmax(1),
        np.cumsum(x, axis=1),
        (x > 0).any(),
        np.all(x > -9, axis=0),
        np.prod(x, dtype=np.float64),
        np.linalg.norm(x, axis=1),
        np.add.reduce(x),
        np.sort(x),
        np.argsort(x, axis=0),
        np.median(x),
    )


@case((M, N))
def products(a, b):
    return a @ b.T, np.matmul(a.T, b), np.dot(a, b.T), np.einsum("ij,kj->ik", a, b), np.outer(a[0], b[1]), a.dot(b.mT)


@case((M,))
def shapes(x):
    rows, columns = x.shape
    return (
        x.reshape(columns, rows),
        x.reshape((-1,)),
        np.reshape(x, [2, -1]),
        x.reshape(*x.shape[:-1], 2, 2).transpose(2, 0, 1),
        x.T.ravel(),
        x.flatten(),
        np.expand_dims(x, 0).squeeze(),
        np.swapaxes(x, 0, 1),
        np.broadcast_to(x[0], (2, columns)),
        np.tile(x, (2, 1)),
        np.pad(x, ((1, 0), (0, 2)), constant_values=3),
        x.size + len(x),
    )


@case((M, N))
def joins_and_splits(a, b):
    left, right = np.split(a, 2, axis=1)
    first, *others = np.array_split(b, 3)
    return np.concatenate([right, left], 1), np.stack((a, b), axis=-1), np.vstack([first, *others]), np.hstack(others)


@case((M, 1), (M, -1))
def indexing(x, i):
    return x[i], x[:, i], x[i:, ::-1], x[None, ..., 1], x[[0, 2], [1, 3]], x[x > 0], x[i, i], x[:i][:, None], x[0][1]


@case((M,))
def casts_and_creation(x):
    return (
        x.astype(np.int32),
        x.astype("float64"),
        x.astype(int),
        np.float32(2) * x,
        np.asarray(x, dtype=np.float32),
        np.array([[1, 2], [3, x.shape[0]]]),
        np.zeros(x.shape, x.dtype),
        np.ones_like(x),
        np.full((2, 2), 7, dtype=np.int8),
        np.arange(1, 9, 3),
        np.linspace(0, 1, 5),
        np.eye(3)[1],
        np.where(x > 0, x, 0),
        np.clip(x, -0.5, None),
        x.dtype.type(3),
        np.finfo(x.dtype).eps,
        float(x[0, 0]),
        int(x.argmax()),
        x[0, 1].item(),
        x.tolist(),
    )


@case((M, N), (M, M), (M, M[::-1]))
def writes_through_views(a, b):
    before = np.cos(a)
    row = a[0]
    row += 1
    a[1:, ::2] = b[1:, 1::2]
    a[a > 1] *= 2
    a.T[3] = 0
    np.multiply(a, 2, out=b)
    b[2].fill(5)
    return before, np.cos(a), row, b


@case((M,), (3,), ([1],))
def augmented_assignment_depends_on_the_type(x):
    y = x
    y += x
    y *= 2
    return x, y


@case((M,))
def containers(x):
    pair = (x, x + 1)
    items = [pair[0], pair[-1] * 2]
    items.append(x * 3)
    items.extend(pair)
    items[0] = items.pop()
    del items[1]
    (a, b), [c, *rest] = pair, items
    a, b = b, a
    table = {"a": a, "b": b}
    table["c"] = table.get("a") + c
    return items[::-1], len(rest), {key: value.sum() for key, value in table.items()}, "b" in table, 4 not in (1, 2)


@case((M, 0), (M, 1), (M, 2), (-abs(M), 3))
def branches(x, mode):
    if mode == 0:
        y = x + 1
    elif mode == 1 or (x.sum() > 100 and mode < 5):
        y = x * 2
    else:
        y = None
    z = x if y is None else y
    return z, 0 < mode <= 2, not mode, mode and 7, mode or "none"


@case((V, 0), (V, 3), (V, 9))
def early_exits(x, n):
    if n == 0:
        return x
    total = np.zeros_like(x)
    for i in range(n):
        if i % 2:
            continue
        for j in range(i):
            if j == 3:
                break
            if i + j > 9:
                return total, i, j
            total += j
        total = total + x
    else:
        total = total * 10
    return total


@case((27,), (1,))
def collatz(n):
    steps = 0
    while True:
        if n == 1:
            break
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@case(([3, 1, 2], 1), ([3, 1, 2], 5), ([], 5))
def while_else(items, wanted):
    at = 0
    while at < len(items) and items[at] != wanted:
        at += 1
        if at > 10:
            break
    else:
        return ("ended", at)
    return "broke"


@case((M, N))
def loops_over_things(a, b):
    total, seen = 0, []
    for i, (row, other) in enumerate(zip(a, b, strict=True), 1):
        total += i * row @ other
        row[0] = i
    for k in reversed(range(2)):
        seen += [k]
    for item in seen:
        if len(seen) < 5:
            seen.append(item + 2)
    return total, seen, i, row


@case((M, 3))
def comprehensions(x, n):
    i = "kept"
    rows = [x[i] * j for i in range(n) for j in (1, 2) if i != j]
    nested = [[i * j for j in range(i)] for i in range(n)]
    return np.stack(rows), nested, sum(row.sum() for row in rows), max(len(row) for row in nested), i


def affine(x, weight=WEIGHT, *, bias=None, scale=1.0):
    y = x @ weight * scale
    return y if bias is None else y + bias


def total(*terms, **weights):
    return sum(terms) * weights["by"]


@case((M,))
def calls(x):
    pair = (x, WEIGHT.T)
    return affine(x), affine(x, scale=2, bias=V), affine(weight=WEIGHT * 2, x=x), total(*pair[:1], x, by=3)


def make_scaler(by):
    offset = V

    def scaler(x):
        return x * by + offset + SCALE * TABLE["k"] + TABLE["w"][0] + math.sqrt(by) * np.pi

    return scaler


case((M,))(make_scaler(3))


def apply_twice(f, x, act=None):
    y = f(f(x))
    return act(y) if act is not None else y


@case((M,))
def functions_as_arguments(x):
    shift = 1

    def shifted(y, by=2):
        if by < 0:
            return y
        return y * by + shift

    shift = 5
    for act in (np.sin, np.cos, shifted):
        x = act(x)
    return apply_twice(np.tanh, x), apply_twice(lambda y: y + shift, x, np.exp), apply_twice(affine, x), shifted(x, -1)


class Layer:
    def __init__(self, weight, bias=None):
        self.weight, self.bias = weight, bias

    @property
    def width(self):
        return self.weight.shape[1]

    def __call__(self, x):
        y = x @ self.weight / self.width
        if self.bias is not None:
            y = y + self.bias
        return np.maximum(y, 0)


class Model:
    def __init__(self):
        self.layers = [Layer(WEIGHT, V), Layer(WEIGHT.T), functools.partial(affine, scale=3)]

    def forward(self, x):
        for at, layer in enumerate(self.layers):
            x = layer(x) + at
        return x


case((M,))(Model().forward)
Parameters = collections.namedtuple("Parameters", "weight bias")


@case((M, Parameters(WEIGHT, V)))
def named_tuples(x, parameters):
    return x @ parameters.weight + parameters.bias


@case((V, 2))
def printing(x, n):
    print("start", x[:2], sep="|")
    for i in range(n):
        print(f"{i}: {x[i]:+.{n}f} {'a'!r:>5} {{}}", end=";")
    print(*x.shape)
    assert n > 0, "positive"
    if n > 5:
        raise ValueError(f"too many: {n}")


def pair_of(x, k=1):
    return x + k, x * k


def nested(x):
    inner = jit.fork(pair_of, k=3, x=x)
    return jit.wait(inner)[0] + inner.wait()[1]


def overwrite(x):
    x[...] = 1


@case((M, N))
def forks(a, b):
    futures = [jit.fork(nested, row) for row in a]
    for i in range(2):
        futures.append(jit.fork(lambda: a[i] * 2))  # noqa: B023
    first, second = jit.fork(pair_of, a).wait()
    jit.fork(overwrite, b)
    return [jit.wait(future) for future in futures], first, second, jit.wait(jit.fork(np.sum, a, axis=0))


@case((V,))
def generators(x):
    rng = np.random.default_rng(7)
    return x + rng.normal(size=x.shape), rng.integers(0, 9, 3)


@case((M,))
def walrus_and_imports(x):
    from math import floor

    import numpy

    count = 0
    while (size := numpy.abs(x).max()) > 0.1:
        x = x / 2
        count += 1
    return floor(size * 100), count, isinstance(x, np.ndarray), isinstance(count, int | float)


def lstm_cell(x, h, c, w_ih, w_hh):
    gates = x @ w_ih + h @ w_hh
    i, f, g, o = np.split(gates, 4, axis=1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_inputs(batch=4, width=256, hidden=512):
    rng = np.random.default_rng(1)
    sizes = [(batch, width), (batch, hidden), (batch, hidden), (width, 4 * hidden), (hidden, 4 * hidden)]
    return tuple(rng.standard_normal(size, np.float32) for size in sizes)


case(lstm_inputs(2, 3, 4))(lstm_cell)


def two_products(a, b):
    left = jit.fork(np.matmul, a, b)
    right = jit.fork(np.matmul, b, a)
    return jit.wait(left) + jit.wait(right)


@case((np.arange(1, 5), [1, 2, 3, 4]))
def scans_see_their_own_writes(a, items):
    for j, (v, w) in enumerate(zip(a, items, strict=True)):
        if j + 1 < len(a):
            a[j + 1] += v
            items[j + 1] += w
    for j, v in enumerate(reversed(a)):
        a[2 - j] += v
    return (
        any(a[k] > 0 for k in range(9)),
        all(a[i] > a[k] for i in range(9) for k in range(9)),
        next(k for k in a if k > 3),
        next((k for k in a if k < 0), None),
    )


@case((M, [(2, "a"), (1, "b"), (2, "c")]))
def functions_of_functions(x, beams):
    best = sorted(beams, key=lambda beam: beam[0], reverse=True)
    beams.sort(key=lambda beam: beam[0])
    return (
        best,
        max(beams, key=lambda beam: beam[0]),
        min(3, -4, key=abs),
        list(map(np.sum, x)),
        list(map(operator.mul, x, x)),
        list(filter(lambda row: row[0] > 0, x)),
        functools.reduce(np.maximum, x),
        np.apply_along_axis(lambda row: np.outer(row, row), 0, x),
        np.fromfunction(lambda i, j: i - j, (2, 3)),
        [i * j for i, j in itertools.product(range(2), range(3))],
    )


@case((V, np.array([0, 0, 2])))
def the_long_tail(x, index):
    np.add.at(x, index, 1)
    state = {**{"a": x}, "b": copy.copy(x)}
    return (
        np.maximum.accumulate(x),
        np.subtract.outer(x, x),
        np.add.reduce(M, 1),
        np.r_[x, 1:3],
        np.mgrid[:2, :3],
        np.block([[M, N], [N, M]]),
        np.polyfit(x, x * x, 2),
        np.iinfo(np.int8).max,
        np.random.RandomState(3).randn(2),
        Parameters(bias=x, weight=state["b"]),
        x.T.T is x,
    )


class Shifted(Layer):
    def __call__(self, x):
        return super().__call__(x) - 1


LAYERS = [Shifted(WEIGHT), Shifted(WEIGHT.T, V), Layer(WEIGHT)]


@case((M,))
def layers_by_index(x):
    for at in range(len(LAYERS) - 1):
        x = LAYERS[at + 1](x)
    return x


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


case((M,))(doubled(sigmoid))
