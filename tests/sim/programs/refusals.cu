// Descriptors whose mistakes the compiler cannot see, because they are integers or known only at
// run time. Each must fail the launch rather than multiply the wrong elements.
#include <cstring>
#include <tilewright/tile.cuh>

using namespace tilewright;

constexpr MmaAtom atom = "sm90_wgmma_ss_m64n64k16_f32_bf16_bf16"_mma;
constexpr SharedLayout k_major = shared_tile(SwizzleMode::bytes128, Major::k, 16, {64, 64});
constexpr SharedLayout mn_major = shared_tile(SwizzleMode::bytes128, Major::mn, 16, {64, 64});

__global__ void multiply(float* sum, bool turned, int k, int shift) {
    __shared__ alignas(1024) BFloat16 ones[64 * 72];
    for (int i = threadIdx.x; i < 64 * 72; i += blockDim.x) ones[i] = 1;
    fence_async_proxy();
    __syncthreads();
    const uint32_t base = shared_address(ones) + shift;
    uint64_t b = advance_descriptor<k_major>(matrix_descriptor<k_major>(base), 0, k);
    if (turned) b = matrix_descriptor<mn_major>(base);
    CRegisters<atom> d = {};
    wgmma_fence();
    wgmma<atom>(d, matrix_descriptor<k_major>(base), b);
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(d);
    *sum = d[0];
}

int main(int, char** arguments) {
    const auto is = [&](const char* name) { return std::strcmp(arguments[1], name) == 0; };
    float* sum = nullptr;
    cudaMallocManaged(&sum, sizeof *sum);
    multiply<<<1, 128>>>(sum, is("major"), is("step") ? 4 : 16, is("base") ? 128 : 0);
    return cudaDeviceSynchronize() != cudaSuccess || *sum != 16;
}
