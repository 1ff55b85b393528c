"""NumPy's functions over whole arrays: reductions, products, shapes, joins, indexing and creation."""

from __future__ import annotations

import copy
import operator
from typing import Any

import numpy as np

from jitscope.ir.attributes import VARIANT
from jitscope.ir.types import ANY, ARRAY, BOOL, NONE, List, Tensor, Type
from jitscope.ops import shapes
from jitscope.ops.record import OPS, SPELLINGS, Alias, Op, Trait, as_method, register
from jitscope.ops.samples import Sample, bools, floats, ints
from jitscope.ops.shapes import Site, by_example, gives

_ALIASES = {"max": ["amax"], "min": ["amin"]}
_M, _V, _SQUARE = floats(2, 3), floats(4), floats(3, 3)
_VIEW, _COPY, _FIXED = by_example(free=True), by_example(), by_example(symbolic=False)
_SOME_ARRAY = gives(ARRAY)
_rule: shapes.Rule | None


def _numpy(name: str, family: str, signature: str, help: str, infer: Any, *samples: Sample, **more: Any) -> None:
    """Register the NumPy function of this name, and with `method=True` the array method too."""
    function = operator.attrgetter(name)(np)
    method = name if more.pop("method", False) else None
    attribute = more.pop("attribute", None)
    op = Op(name, family, help, signature, kernel=function, infer=infer, samples=samples, **more)
    register(
        op, function, *(getattr(np, other) for other in _ALIASES.get(name, ())), method=method, attribute=attribute
    )


# Reductions


def peak(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """`np.max`, for a formula that shifts by it. Over no elements it is 0, where NumPy would raise."""
    return (np.max if np.size(a) else np.sum)(a, axis=axis, out=out, keepdims=keepdims)


_SUMS = "a; axis, dtype, out, keepdims, initial, where"
_EXTREMES = "a; axis, out, keepdims, initial, where"
for _name, _signature, _help in [
    ("sum", _SUMS, "The sum"),
    ("prod", _SUMS, "The product"),
    ("max", _EXTREMES, "The greatest"),
    ("min", _EXTREMES, "The least"),
    ("argmax", "a; axis, out, *, keepdims", "The first index of the greatest"),
    ("argmin", "a; axis, out, *, keepdims", "The first index of the least"),
    ("median", "a; axis, out, *, keepdims", "The median"),
    ("any", "a; axis, out, keepdims, *, where", "Whether any is true"),
    ("all", "a; axis, out, keepdims, *, where", "Whether all are true"),
    ("ptp", "a; axis, out, keepdims", "The greatest less the least"),
]:
    _cases = Sample(_M), Sample(_M, axis=-1, keepdims=True), Sample(ints(2, 3, 2), axis=0)
    _method, _out = hasattr(np.generic, _name) and _name != "ptp", _name in ("sum", "prod", "max", "min")
    _own = {"method": _method, "takes_out": _out, "variants": {"peak": peak} if _name == "max" else {}}
    _numpy(_name, "reduction", _signature, f"{_help} over axes.", shapes.reduction, *_cases, **_own)
    if hasattr(np, f"nan{_name}"):
        _numpy(f"nan{_name}", "reduction", _signature, f"{_help} over axes, NaN aside.", shapes.reduction, *_cases)
SPELLINGS[peak] = OPS["max"], {VARIANT: "peak"}

for _name, _signature, _help, _rule, _case in [
    ("cumsum", "a; axis, dtype, out", "Running sums along an axis.", _COPY, Sample(_M, axis=1)),
    ("cumprod", "a; axis, dtype, out", "Running products along an axis.", _COPY, Sample(_M)),
    ("trace", "a; offset, axis1, axis2, dtype, out", "The sum of a diagonal.", _COPY, Sample(_SQUARE)),
    ("argsort", "a; axis, kind, *, stable", "The indices that would sort an axis.", _COPY, Sample(_M)),
    ("argpartition", "a; kth, axis", "Indices that put the k-th value in its place.", _FIXED, Sample(_V, kth=1)),
    ("searchsorted", "a, v; side, sorter", "Where values would go in a sorted array.", _COPY, Sample((1, 2), _V)),
]:
    _numpy(_name, "reduction", _signature, _help, _rule, _case, method=True)

for _name, _signature, _help, _rule, _case in [
    ("sort", "a; axis, kind, *, stable", "A copy, sorted along an axis.", _COPY, Sample(_M, axis=0)),
    ("partition", "a; kth, axis", "A copy with the k-th value in its place.", _FIXED, Sample(_V, kth=1)),
    ("count_nonzero", "a; axis, *, keepdims", "How many elements are true.", None, Sample(bools(2, 3))),
    ("average", "a; axis, weights, returned, *, keepdims", "A weighted mean.", None, Sample(_M, axis=0)),
    ("percentile", "a, q; axis, out, *, method, keepdims", "Percentiles over axes.", _COPY, Sample(_M, 30)),
    ("quantile", "a, q; axis, out, *, method, keepdims", "Quantiles over axes.", _COPY, Sample(_M, 0.3)),
    ("allclose", "a, b; rtol, atol, equal_nan", "Whether all elements nearly agree.", gives(BOOL), Sample(_V, _V)),
    ("array_equal", "a1, a2; equal_nan", "Whether shapes and elements agree.", gives(BOOL), Sample(_V, _V)),
    ("cov", "m, y?; rowvar, bias, ddof, fweights, aweights", "The covariance matrix.", _SOME_ARRAY, Sample(_M)),
    ("corrcoef", "x, y?; rowvar", "The correlation matrix.", _SOME_ARRAY, Sample(_M)),
    ("gradient", "f, *varargs; *, axis, edge_order", "Central differences.", None, Sample(_V)),
    ("trapezoid", "y, x?; dx, axis", "The integral by the trapezoid rule.", _SOME_ARRAY, Sample(_V)),
    ("linalg.norm", "x; ord, axis, keepdims", "A vector or matrix norm.", _COPY, Sample(_M, axis=1)),
]:
    _numpy(_name, "reduction", _signature, _help, _rule, _case)

_numpy(
    "histogram",
    "reduction",
    "a; bins, range, density, weights",
    "Counts in bins, and the bins' edges.",
    None,
    Sample(_V),
    alias_for=lambda node: Alias.ANY_VIEW if "bins" in node.keywords else None,
)

# Functions whose result's size depends on the elements

for _name, _signature, _help, _rule, _case in [
    ("nonzero", "a", "The indices of the true elements, for each axis.", None, Sample(bools(2, 3))),
    ("argwhere", "a", "The indices of the true elements, a row for each.", _SOME_ARRAY, Sample(bools(2, 3))),
    ("flatnonzero", "a", "The flat indices of the true elements.", _SOME_ARRAY, Sample(bools(2, 3))),
    ("unique", "ar; return_index, return_inverse, return_counts, axis", "The distinct values.", None, Sample(ints(6))),
    ("bincount", "x; weights, minlength", "How often each whole number occurs.", _SOME_ARRAY, Sample(ints(6))),
    ("compress", "condition, a; axis", "The slices for which a condition holds.", _SOME_ARRAY, Sample(bools(4), _V)),
]:
    _family = "shape" if _name == "compress" else "reduction"
    _numpy(_name, _family, _signature, _help, _rule, _case, method=_name == "nonzero", traits=Trait.SIZED_BY_DATA)

# Elementwise functions that are not ufuncs

for _name, _signature, _help, _case in [
    ("isposinf", "x", "Whether it is +inf.", Sample(_M)),
    ("isneginf", "x", "Whether it is -inf.", Sample(_M)),
    ("nan_to_num", "x; *, nan, posinf, neginf", "A copy with finite numbers for NaN and inf.", Sample(_M)),
    ("sinc", "x", "sin(pi x) / (pi x).", Sample(_M)),
    ("angle", "z; deg", "The angle of a complex number.", Sample(_M)),
    ("isin", "element, test_elements; assume_unique, invert", "Whether it is in a set.", Sample(ints(3), ints(2))),
    ("interp", "x, xp, fp; left, right, period", "Linear interpolation.", Sample(_V, (0, 1), (2, 3))),
    ("digitize", "x, bins; right", "The bin that it falls in.", Sample(_V, (0, 1))),
    ("polyval", "p, x", "The value of a polynomial.", Sample((1, 2), _V)),
    ("select", "condlist, choicelist, default?", "The first choice whose condition holds.", Sample((bools(4),), (_V,))),
]:
    _numpy(_name, "elementwise", _signature, _help, _COPY, _case)

_numpy(
    "isclose",
    "elementwise",
    "a, b; rtol, atol, equal_nan",
    "Whether they nearly agree.",
    _COPY,
    Sample(_M, _M),
    traits=Trait.TAKES_NUMBERS,
)

# Products and linear algebra

_numpy("dot", "linear", "a, b; out", "The dot product.", _COPY, Sample(_M, floats(3, 2)), method=True)
_numpy(
    "einsum",
    "linear",
    "*operands; *, out, dtype, optimize",
    "A sum of products in Einstein's notation.",
    _COPY,
    Sample("ij,kj->ik", _M, _M),
    Sample("ij->ji", _M),
    traits=Trait.NESTED_OPERANDS,
    alias=Alias.ANY_VIEW,
)
for _name, _signature, _help, _rule, _case in [
    ("tensordot", "a, b; axes", "A sum of products over chosen axes.", _COPY, Sample(_M, _M)),
    ("outer", "a, b; out", "The product of every pair.", _COPY, Sample(_V, _V)),
    ("inner", "a, b", "A sum of products over the last axes.", _COPY, Sample(_M, _M)),
    ("vdot", "a, b", "The dot product of flattened arrays, the first conjugated.", _COPY, Sample(_V, _V)),
    ("vecdot", "x1, x2; *, axis", "The dot products of vectors along an axis.", _COPY, Sample(_M, _M)),
    ("kron", "a, b", "The Kronecker product.", _COPY, Sample(_M, _V)),
    ("cross", "a, b; axisa, axisb, axisc, axis", "The cross product of 3-vectors.", _FIXED, Sample(_M, _M)),
    ("convolve", "a, v; mode", "The convolution of two vectors.", _FIXED, Sample(_V, floats(2))),
    ("correlate", "a, v; mode", "The cross-correlation of two vectors.", _FIXED, Sample(_V, floats(2))),
    ("linalg.inv", "a", "The inverse of a matrix.", _SOME_ARRAY, Sample(_SQUARE)),
    ("linalg.pinv", "a; rcond, hermitian", "The pseudo-inverse of a matrix.", _FIXED, Sample(_M)),
    ("linalg.solve", "a, b", "The x for which a @ x is b.", _SOME_ARRAY, Sample(_SQUARE, floats(3))),
    ("linalg.lstsq", "a, b; rcond", "The least-squares solution.", None, Sample(_M, floats(2))),
    ("linalg.det", "a", "The determinant.", _FIXED, Sample(_SQUARE)),
    ("linalg.slogdet", "a", "The sign and logarithm of the determinant.", None, Sample(_SQUARE)),
    ("linalg.cholesky", "a; *, upper", "The Cholesky factor.", _SOME_ARRAY, Sample(((2.0, 1.0), (1.0, 2.0)))),
    ("linalg.qr", "a; mode", "The QR factors.", None, Sample(_SQUARE)),
    ("linalg.svd", "a; full_matrices, compute_uv, hermitian", "The singular value decomposition.", None, Sample(_M)),
    ("linalg.eig", "a", "Eigenvalues and eigenvectors.", None, Sample(_SQUARE)),
    ("linalg.eigh", "a; UPLO", "Eigenvalues and eigenvectors of a symmetric matrix.", None, Sample(_SQUARE)),
    ("linalg.eigvals", "a", "Eigenvalues.", _SOME_ARRAY, Sample(_SQUARE)),
    ("linalg.eigvalsh", "a; UPLO", "Eigenvalues of a symmetric matrix.", _FIXED, Sample(_SQUARE)),
    ("linalg.matrix_rank", "A; tol, hermitian", "The rank of a matrix.", None, Sample(_M)),
    *[
        (f"fft.{kind}", "a; n, axis, norm", f"{text} along one axis.", _FIXED, Sample(_V))
        for kind, text in [
            ("fft", "The Fourier transform"),
            ("ifft", "The inverse Fourier transform"),
            ("rfft", "The Fourier transform of real numbers"),
            ("irfft", "The inverse of rfft"),
        ]
    ],
    ("fft.fft2", "a; s, axes, norm", "The Fourier transform along two axes.", _FIXED, Sample(_M)),
    ("fft.ifft2", "a; s, axes, norm", "The inverse Fourier transform along two axes.", _FIXED, Sample(_M)),
]:
    _over_no_axes = (
        (lambda node: Alias.VIEW if "axes" in (*node.attrs, *node.keywords) else None) if "fft2" in _name else None
    )
    _numpy(_name, "linear", _signature, _help, _rule, _case, alias_for=_over_no_axes)
_numpy("linalg.matrix_power", "linear", "a; n", "A power of a matrix.", _FIXED, Sample(_SQUARE, n=1), alias=Alias.VIEW)

# Views

_SHAPED = by_example(free=True, data=1)
_numpy(
    "reshape",
    "shape",
    "a, shape; order",
    "The same elements in another shape; a view where the strides allow one.",
    _SHAPED,
    Sample(_M, (3, -1)),
    alias=Alias.VIEW,
    method=True,
)
register(
    Op(
        "transpose",
        "shape",
        "A view with its axes in another order, by default reversed.",
        "a; axes",
        kernel=lambda a, axes=None: a.transpose(axes),
        variants={"numpy": np.transpose},
        infer=_VIEW,
        alias=Alias.VIEW,
        samples=[Sample(_M), Sample(floats(2, 3, 4), axes=(1, 0, 2))],
    ),
    np.transpose,
    method="transpose",
    attribute="T",
)
for _name, _signature, _help, _rule, _case, _more in [
    ("swapaxes", "a; axis1, axis2", "A view with two axes swapped.", _VIEW, Sample(_M, axis1=0, axis2=1), "method"),
    ("squeeze", "a; axis", "A view without axes of size one.", _VIEW, Sample(floats(1, 3)), "method"),
    ("ravel", "a; order", "The elements in one axis; a view where it can be.", _COPY, Sample(_M), "method"),
    ("diagonal", "a; offset, axis1, axis2", "A read-only view of a diagonal.", _FIXED, Sample(_M), "method"),
    ("matrix_transpose", "x", "A view with the last two axes swapped.", _VIEW, Sample(_M), "mT"),
    ("real", "val", "The real part.", None, Sample(_M), "real"),
    ("imag", "val", "The imaginary part.", None, Sample(_M), "imag"),
    ("moveaxis", "a; source, destination", "A view with axes moved.", _VIEW, Sample(_M, source=0, destination=1), ""),
    ("expand_dims", "a; axis", "A view with new axes of size one.", _VIEW, Sample(_M, axis=1), ""),
    ("broadcast_to", "array, shape", "A read-only view, repeated to a shape.", _SHAPED, Sample(_V, (2, 4)), ""),
    ("flip", "m; axis", "A view with axes reversed.", _VIEW, Sample(_M, axis=0), ""),
    ("fliplr", "m", "A view with the columns reversed.", _VIEW, Sample(_M), ""),
    ("flipud", "m", "A view with the rows reversed.", _VIEW, Sample(_M), ""),
    ("rot90", "m; k, axes", "A view, turned by right angles.", _VIEW, Sample(_M), ""),
    ("diag", "v; k", "A matrix from its diagonal, or a view of a matrix's diagonal.", _FIXED, Sample(_M), ""),
    ("diff", "a; n, axis, prepend, append", "Differences of neighbours.", _FIXED, Sample(_M), ""),
    ("ascontiguousarray", "a; dtype", "The array in row-major order, copied if need be.", _COPY, Sample(_M), ""),
    (
        "lib.stride_tricks.sliding_window_view",
        "x; window_shape, axis",
        "A read-only view of every window.",
        _VIEW,
        Sample(_V, window_shape=2),
        "",
    ),
    *[(f"atleast_{rank}d", "*arys", f"Views with at least {rank} axes.", None, Sample(_V), "") for rank in (1, 2, 3)],
    ("broadcast_arrays", "*args", "Views, all repeated to one shape.", None, Sample(_M, floats(3)), ""),
    ("meshgrid", "*xi; *, indexing, sparse", "Grids of coordinates.", None, Sample(_V, floats(2)), ""),
    ("unstack", "x; *, axis", "A view of each slice along an axis.", None, Sample(_M), ""),
    *[
        (
            name,
            f"ary, indices_or_sections{option}",
            f"A list of views: {text}.",
            gives(List()),
            Sample(floats(2, 4), 2),
            "",
        )
        for name, option, text in [
            ("split", "; axis", "equal parts, or parts cut at indices"),
            ("array_split", "; axis", "nearly equal parts"),
            ("hsplit", "", "groups of columns"),
            ("vsplit", "", "groups of rows"),
        ]
    ],
]:
    _alias = Alias.ANY_VIEW if _signature.startswith("*") else Alias.VIEW
    _attribute = None if _more in ("", "method") else _more
    _numpy(
        _name, "shape", _signature, _help, _rule, _case, alias=_alias, method=_more == "method", attribute=_attribute
    )

# Joins, gathers and other copies

_PAIR = Sample((_M, ints(2, 3)))
_numpy("concatenate", "shape", "arrays; axis, out, *, dtype", "Arrays joined along an axis.", _COPY, _PAIR)
_numpy(
    "take", "shape", "a, indices; axis, out, mode", "Slices picked by index.", _COPY, Sample(_V, (0, 2)), method=True
)
_numpy("repeat", "shape", "a; repeats, axis", "Each element repeated.", _COPY, Sample(_M, repeats=2), method=True)
for _name, _signature, _help, _rule, _case in [
    ("stack", "arrays; axis, out, *, dtype", "Arrays joined along a new axis.", _COPY, _PAIR),
    ("vstack", "tup; *, dtype", "Arrays joined as rows.", _COPY, _PAIR),
    ("hstack", "tup; *, dtype", "Arrays joined as columns.", _COPY, _PAIR),
    ("dstack", "tup", "Arrays joined along the third axis.", _COPY, _PAIR),
    ("column_stack", "tup", "Vectors as the columns of a matrix.", _COPY, _PAIR),
    ("append", "arr, values; axis", "A copy with more at the end.", _COPY, Sample(_V, _V)),
    ("insert", "arr, obj, values; axis", "A copy with values put in.", _SOME_ARRAY, Sample(_V, 1, 0.5)),
    ("delete", "arr, obj; axis", "A copy with slices left out.", _SOME_ARRAY, Sample(_V, 1)),
    ("tile", "A; reps", "The array repeated as a whole.", _COPY, Sample(_M, reps=(2, 1))),
    ("roll", "a; shift, axis", "A copy, shifted round.", _COPY, Sample(_M, shift=1)),
    (
        "pad",
        "array; pad_width, mode, *, constant_values, end_values",
        "A copy with a border.",
        _COPY,
        Sample(_M, pad_width=1),
    ),
    ("tril", "m; k", "A copy with zeros above a diagonal.", _COPY, Sample(_M)),
    ("triu", "m; k", "A copy with zeros below a diagonal.", _COPY, Sample(_M, k=1)),
    (
        "take_along_axis",
        "arr, indices; axis",
        "Elements picked by index along an axis.",
        _COPY,
        Sample(_V, ints(2, high=4), axis=0),
    ),
    ("unravel_index", "indices, shape", "Flat indices as one index for each axis.", None, Sample(ints(2), (2, 3))),
]:
    _numpy(_name, "shape", _signature, _help, _rule, _case)
register(
    Op("flatten", "shape", "A copy in one axis.", "a; order", as_method("flatten"), _COPY, samples=[Sample(_M)]),
    method="flatten",
)

# Casts and creation


def _converted(site: Site) -> Type:
    """The first operand as an array, with the option `dtype` if that is given."""
    first = site.types[0]
    if not isinstance(first, Tensor) or "ndmin" in site.node.attrs or "ndmin" in site.node.keywords:
        return _FIXED(site)
    if "shape" in site.node.attrs or "shape" in site.node.keywords:
        return ARRAY
    if "dtype" in site.node.keywords and not site.node.named_inputs["dtype"].is_constant:
        return Tensor(None, first.shape)
    dtype = site.option("dtype")
    dtype = first.dtype if dtype is None else np.dtype(dtype)
    return Tensor(dtype if dtype is not None and dtype.itemsize else None, first.shape)


def _astype(x: Any, dtype: Any, **options: Any) -> Any:
    return x.astype(dtype, **options)


def _scalar(x: Any = 0, *, dtype: Any) -> Any:
    return np.dtype(dtype).type(x)


register(
    Op(
        "astype",
        "elementwise",
        "The values in another dtype.",
        "x; dtype, *, order, casting, copy",
        kernel=_astype,
        traits=Trait.CAST,
        infer=_converted,
        samples=[Sample(_M, dtype="int32"), Sample(_M, dtype="float32", copy=False)],
    ),
    np.astype,
    method="astype",
)
register(
    Op(
        "scalar",
        "creation",
        "`np.float32(x)` and its like: a NumPy scalar, or an array in that dtype.",
        "x?; *, dtype",
        kernel=_scalar,
        traits=Trait.DEVICE_KERNEL,
        infer=lambda site: _converted(site) if site.types else ANY,
        alias=Alias.VIEW,
        samples=[Sample(2, dtype="float32"), Sample(_M, dtype="float32")],
    )
)
_numpy(
    "array",
    "creation",
    "object; dtype, *, copy, order, ndmin",
    "A new array.",
    _converted,
    Sample(((1, 2), (3, 4))),
    traits=Trait.DEVICE_KERNEL,
)
_numpy(
    "asarray",
    "creation",
    "a; dtype, order",
    "An array, copied if need be.",
    _converted,
    Sample(_M),
    alias=Alias.VIEW,
    traits=Trait.DEVICE_KERNEL | Trait.CAST,
)
register(
    Op(
        "copy",
        "creation",
        "A copy of an array; as a method, of a list or dict too.",
        "a; order",
        kernel=np.copy,
        traits=Trait.DEVICE_KERNEL | Trait.CAST,
        variants={"method": as_method("copy"), "python": copy.copy},
        infer=lambda site: site.types[0] if isinstance(site.types[0], Tensor | List) else ANY,
        alias=Alias.COPY,
        samples=[Sample(_M)],
    ),
    np.copy,
    method="copy",
)
for _name, _operand, _help, _fill in [
    ("zeros", "", "zeros", ()),
    ("ones", "", "ones", ()),
    ("full", ", fill_value", "one value", (1.5,)),
    ("empty", "", "zeros, where NumPy would leave whatever was in memory", ()),
]:
    _like = f"{_name}_like"
    register(
        Op(
            _name,
            "creation",
            f"An array of {_help}.",
            f"shape{_operand}; dtype, order",
            kernel=getattr(np, _name.replace("empty", "zeros")),
            infer=shapes.created,
            traits=Trait.FILLS,
            samples=[Sample((2, 3), *_fill), Sample(4, *_fill, dtype="int8")],
        ),
        getattr(np, _name),
    )
    register(
        Op(
            _like,
            "creation",
            f"An array like another, of {_help}.",
            f"a{_operand}; dtype, order, *, shape",
            kernel=getattr(np, _like.replace("empty", "zeros")),
            infer=_converted,
            traits=Trait.DEVICE_KERNEL,
            samples=[Sample(_M, *_fill), Sample(_M, *_fill, dtype=bool)],
        ),
        getattr(np, _like),
    )

_FROM_NUMBERS = by_example(data=0)
for _name, _signature, _help, _rule, _case in [
    ("arange", "start, stop?, step?; dtype", "Numbers a step apart.", _SOME_ARRAY, Sample(1, 7, 2)),
    ("linspace", "start, stop; num, endpoint, *, dtype, axis", "Evenly spaced numbers.", _COPY, Sample(0, 1, num=5)),
    (
        "logspace",
        "start, stop; num, endpoint, base, dtype",
        "Powers of evenly spaced numbers.",
        _COPY,
        Sample(0, 1, num=5),
    ),
    ("eye", "N, M?; k, dtype", "Ones on a diagonal.", _FROM_NUMBERS, Sample(3, k=1)),
    ("identity", "n; dtype", "The identity matrix.", _FROM_NUMBERS, Sample(3)),
    ("tri", "N, M?; k, dtype", "Ones on and below a diagonal.", _FROM_NUMBERS, Sample(3)),
    ("indices", "dimensions; dtype", "The indices of a grid.", _FROM_NUMBERS, Sample((2, 3))),
    ("triu_indices", "n; k, m", "The indices on and above a diagonal.", None, Sample(3)),
    ("tril_indices", "n; k, m", "The indices on and below a diagonal.", None, Sample(3)),
]:
    _numpy(_name, "creation", _signature, _help, _rule, _case)

# Writes

for _name, _signature, _help, _case in [
    ("copyto", "dst, src; casting, where", "Writes one array into another.", Sample(_M, floats(3))),
    ("put", "a, ind, v; mode", "Writes values at flat indices.", Sample(_M, (0, 2), 1.0)),
    ("putmask", "a, mask, values", "Writes values where a mask is true.", Sample(_V, bools(4), 0.0)),
    (
        "put_along_axis",
        "arr, indices, values; axis",
        "Writes by index along an axis.",
        Sample(_V, ints(2, high=4), 0, axis=0),
    ),
    ("fill_diagonal", "a, val; wrap", "Writes the main diagonal.", Sample(_SQUARE, 0)),
]:
    _numpy(_name, "write", _signature, _help, gives(NONE), _case, alias=Alias.WRITE)
