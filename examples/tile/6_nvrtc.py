"""Step 6: compile a kernel on the tile headers with NVRTC, and launch it on torch tensors.

Without a GPU it compiles for sm_80 and stops there.
"""

import ctypes

import torch
from cuda.bindings import driver, nvrtc

import tilewright as tw

SOURCE = """
#include <tilewright/tile.cuh>
using namespace tilewright;

using Mma = BlockMma<TiledMma{"sm80_m16n8k8_f32_tf32_tf32"_mma}, 16, 8, 8>;

extern "C" __global__ void gemm(const uint32_t* a, const uint32_t* b, float* c,
                                int m, int n, int k) {
    const TileView<const uint32_t> a_view{a, {m, k}, {k, 1}}, b_view{b, {n, k}, {k, 1}};
    const TileView<float> c_view{c, {m, n}, {n, 1}};
    CRegisters<Mma::atom> sums = {};
    for (int step = 0; step < ceil_div(k, 8); ++step) {
        ARegisters<Mma::atom> a_part;
        BRegisters<Mma::atom> b_part;
        load_tile<Mma::a>(a_view.tile<16, 8>(blockIdx.x, step), threadIdx.x, a_part);
        load_tile<Mma::b>(b_view.tile<8, 8>(blockIdx.y, step), threadIdx.x, b_part);
        mma<Mma::atom>(sums, a_part, b_part);
    }
    store_tile<Mma::c>(c_view.tile<16, 8>(blockIdx.x, blockIdx.y), threadIdx.x, sums);
}
"""


def checked(status, value=None):
    if status != 0:
        raise RuntimeError(repr(status))
    return value


def compile_cubin(source, target):
    program = checked(*nvrtc.nvrtcCreateProgram(source.encode(), b"gemm.cu", 0, [], []))
    flags = ["-std=c++20", "-default-device", f"-arch={target}", f"-I{tw.include_dir()}"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    if status != 0:
        log = bytes(checked(*nvrtc.nvrtcGetProgramLogSize(program)))
        checked(*nvrtc.nvrtcGetProgramLog(program, log))
        raise RuntimeError(log.decode())
    cubin = bytes(checked(*nvrtc.nvrtcGetCUBINSize(program)))
    checked(*nvrtc.nvrtcGetCUBIN(program, cubin))
    checked(*nvrtc.nvrtcDestroyProgram(program))
    return cubin


def launch(cubin, a, b):
    (m, k), n = a.shape, len(b)
    c = torch.empty(m, n, device=a.device)
    module = checked(*driver.cuModuleLoadData(cubin))
    kernel = checked(*driver.cuModuleGetFunction(module, b"gemm"))
    values = (a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k)
    types = (ctypes.c_void_p,) * 3 + (ctypes.c_int,) * 3
    grid, block = (-(-m // 16), -(-n // 8), 1), (32, 1, 1)
    stream = torch.cuda.current_stream().cuda_stream
    checked(*driver.cuLaunchKernel(kernel, *grid, *block, 0, stream, (values, types), 0))
    return c


def main():
    has_gpu = torch.cuda.is_available()
    target = tw.Target(torch.cuda.get_device_capability() if has_gpu else "sm_80")
    cubin = compile_cubin(SOURCE, target)
    print(f"compiled {len(cubin)} bytes for {target}")
    if not has_gpu:
        print("not launched: there is no GPU")
        return
    # Small integers make the product exact.
    a, b = (torch.randint(-8, 9, (rows, 77)).float() for rows in (100, 50))
    torch.testing.assert_close(launch(cubin, a.cuda(), b.cuda()).cpu(), a @ b.T, rtol=0, atol=0)
    print(f"launched on {torch.cuda.get_device_name()}: the product is right")


if __name__ == "__main__":
    main()
