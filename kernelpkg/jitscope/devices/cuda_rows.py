"""CUDA C for softmax and the norms. A block of threads takes a row, and reduces it through shared memory."""

from __future__ import annotations

import numpy as np

NAME = "normalize_rows"
_MOST_THREADS, _MOST_BLOCKS = 256, 1 << 16
_FRAME = """
#define EACH for (long long i = threadIdx.x; i < width; i += blockDim.x)
template <bool greatest> __device__ T combine(T a, T b) { return !greatest ? a + b : a > b || a != a ? a : b; }
template <bool greatest> __device__ T over_block(T own, T* shared) {
  __syncthreads();
  shared[threadIdx.x] = own;
  for (unsigned half = blockDim.x / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) shared[threadIdx.x] = combine<greatest>(shared[threadIdx.x], shared[threadIdx.x + half]);
  }
  __syncthreads();
  return shared[0];
}
// A thread sums 256 terms at a time, so that the rounding error of a long row stays small.
#define SUM(name, term) T name = 0; { T part = 0; unsigned terms = 0; \\
  EACH { part += term; if (++terms % 256 == 0) { name += part; part = 0; } } name += part; } \\
  name = over_block<false>(name, shared)
#define PEAK T peak = x[0]; EACH peak = combine<true>(peak, x[i]); peak = over_block<true>(peak, shared)
#define SCALE(centered) SUM(squares, (centered) * (centered)); const T scale = 1 / sqrt(squares / width + eps); \\
  EACH out[i] = (centered) * scale * (weight ? weight[i] : 1) + (bias ? bias[i] : 0)
extern "C" __global__ void NAME(
    const T* xs, const T* weight, const T* bias, T* outs, long long rows, long long width, T eps) {
  __shared__ T shared[THREADS];
  for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* x = xs + row * width;
    T* out = outs + row * width;
    BODY;
  }
}
"""
_BODIES = {
    "softmax": "PEAK; SUM(total, exp(x[i] - peak)); EACH out[i] = exp(x[i] - peak) / total",
    "log_softmax": (
        "PEAK; SUM(peaks, x[i] - peak == 0); SUM(rest, x[i] - peak == 0 ? 0 : exp(x[i] - peak)); "
        "EACH out[i] = x[i] - peak - log1p(rest + (peaks - 1))"
    ),
    "layer_norm": "SUM(total, x[i]); const T mean = total / width; SCALE(x[i] - mean)",
    "rms_norm": "SCALE(x[i])",
}


def source(op: str, dtype: np.dtype) -> str:
    kind = "float" if dtype == np.float32 else "double"
    head = f"typedef {kind} T;\n#define NAME {NAME}\n#define THREADS {_MOST_THREADS}"
    return head + _FRAME.replace("BODY", _BODIES[op])


def grid(rows: int, width: int) -> tuple[tuple[int], tuple[int]]:
    """The blocks and the threads of each, which are a power of two."""
    return (min(rows, _MOST_BLOCKS),), (min(_MOST_THREADS, max(32, 1 << (width - 1).bit_length())),)
