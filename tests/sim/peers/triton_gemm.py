"""Compiles one of Triton's GEMMs for a GPU, and runs it through a CUDA runtime against NumPy.

python -m sim.peers.triton_gemm LIBRARY CAPABILITY A_FORMAT B_FORMAT SCALES TILE_ROWS
prints the matrix instructions that it used, and how many results are wrong.
"""

import re
import sys
from ctypes import c_void_p

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from sim.cuda_api import Cuda
from triton.backends.compiler import GPUTarget

M, N, K = 256, 256, 512
ELEMENTS = {
    "e2m1": (ml_dtypes.float4_e2m1fn, "u8"),
    "e4m3": (ml_dtypes.float8_e4m3fn, "fp8e4nv"),
    "e5m2": (ml_dtypes.float8_e5m2, "fp8e5"),
    "bf16": (ml_dtypes.bfloat16, "bf16"),
    "int8": (np.int8, "i8"),
}
SCALES = {
    "ue8m0": (ml_dtypes.float8_e8m0fnu, "u8", 32),
    "ue4m3": (ml_dtypes.float8_e4m3fn, "fp8e4nv", 16),
    "none": (np.uint8, "u8", 0),
}


@triton.jit
def load_tile(matrix, rows, step, width: tl.constexpr):
    return tl.load(matrix + rows[:, None] * (4 * width) + step * width + tl.arange(0, width))


@triton.jit
def gemm(
    a,
    b,
    a_scales,
    b_scales,
    c,
    a_format: tl.constexpr,
    b_format: tl.constexpr,
    block: tl.constexpr,
    rows: tl.constexpr,
):
    m = rows * tl.program_id(0) + tl.arange(0, rows)
    n = 128 * tl.program_id(1) + tl.arange(0, 128)
    sums = tl.zeros((rows, 128), tl.int32 if a_format == "int8" else tl.float32)
    for step in range(4):
        x = load_tile(a, m, step, 64 if a_format == "e2m1" else 128)
        y = load_tile(b, n, step, 64 if b_format == "e2m1" else 128)
        if block:
            x_scales = load_tile(a_scales, m, step, 128 // block)
            y_scales = load_tile(b_scales, n, step, 128 // block)
            sums = tl.dot_scaled(x, x_scales, a_format, y.T, y_scales, b_format, sums)
        else:
            sums = tl.dot(x, y.T, sums, out_dtype=sums.dtype)
    tl.store(c + m[:, None] * 256 + n, sums)


def operand(generator, rows, element, scale):
    """Its codes and scales as bytes, and its values. All products and sums are exact in fp32."""
    values = generator.choice([0, 0.5, 1, 1.5, 2, 3, 4, 6], (rows, K))
    codes = (values * generator.choice([-1, 1], (rows, K))).astype(ELEMENTS[element][0])
    values = codes.astype(np.float64)
    if element == "e2m1":
        codes = codes.view(np.uint8)[:, ::2] | codes.view(np.uint8)[:, 1::2] << 4
    scale_type, _, block = SCALES[scale]
    choices = [0.5, 0.75, 1, 1.5] if scale == "ue4m3" else [0.5, 1, 2, 4]
    scales = generator.choice(choices, (rows, K // (block or K)))
    if block:
        values *= np.repeat(scales, block, axis=1)
    return codes.tobytes(), scales.astype(scale_type).tobytes(), values


def main(library, capability, a_format, b_format, scale, rows):
    _, scale_name, block = SCALES[scale]
    pointers = [ELEMENTS[a_format][1], ELEMENTS[b_format][1], scale_name, scale_name, "fp32"]
    constants = {"a_format": a_format, "b_format": b_format, "block": block, "rows": int(rows)}
    types = [f"*{name}" for name in pointers] + ["constexpr"] * len(constants)
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(pointers))}
    source = triton.compiler.ASTSource(
        gemm, dict(zip(gemm.arg_names, types, strict=True)), constants, aligned
    )
    compiled = triton.compile(
        source, GPUTarget("cuda", int(capability), 32), {"num_stages": 2, "enable_fp_fusion": True}
    )
    ptx = compiled.asm["ptx"]
    print(*sorted(set(re.findall(r"\b(?:mma|wgmma.mma_async|tcgen05.mma)\.\S+", ptx))))

    generator = np.random.default_rng(0)
    a_codes, a_scales, a = operand(generator, M, a_format, scale)
    b_codes, b_scales, b = operand(generator, N, b_format, scale)
    cuda = Cuda(library)
    buffers = [
        cuda.upload(data) for data in (a_codes, b_codes, a_scales, b_scales, bytes(4 * M * N))
    ]
    scratch = [c_void_p(), c_void_p()]
    threads, shared = 32 * compiled.metadata.num_warps, compiled.metadata.shared
    cuda.launch(
        cuda.kernel(ptx, "gemm"), [M // int(rows), N // 128], threads, buffers + scratch, shared
    )
    result = np.frombuffer(cuda.download(buffers[-1], 4 * M * N), np.float32).reshape(M, N)
    print(np.count_nonzero(result != a @ b.T), "wrong")


if __name__ == "__main__":
    main(*sys.argv[1:])
