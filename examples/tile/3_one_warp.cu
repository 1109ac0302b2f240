// Step 3: a GEMM in which each warp loads straight from global memory and issues one atom. The
// partitions say what to load, and the views mask the edges.
#include "harness.cuh"

using namespace tilewright;

using Mma = BlockMma<TiledMma{"sm80_m16n8k16_f32_bf16_bf16"_mma}, 16, 8, 16>;

template <Partition partition, class Registers>
__device__ void load(Input tile, Registers& registers) {
    Bf16 values[sizeof registers / sizeof(Bf16)];
    load_tile<partition>(tile, threadIdx.x, values);
    memcpy(registers, values, sizeof registers);
}

__global__ void gemm(Input a, Input b, Output c) {
    CRegisters<Mma::atom> sums = {};
    for (int step = 0; step < ceil_div(a.extents[1], 16); ++step) {
        ARegisters<Mma::atom> a_part;
        BRegisters<Mma::atom> b_part;
        load<Mma::a>(a.tile<16, 16>(blockIdx.x, step), a_part);
        load<Mma::b>(b.tile<8, 16>(blockIdx.y, step), b_part);
        mma<Mma::atom>(sums, a_part, b_part);
    }
    store_tile<Mma::c>(c.tile<16, 8>(blockIdx.x, blockIdx.y), threadIdx.x, sums);
}

int main() {
    return check_gemm(Feature::mma_bf16_m16n8k16, [](Input a, Input b, Output c) {
        const dim3 grid(ceil_div(c.extents[0], 16), ceil_div(c.extents[1], 8));
        gemm<<<grid, Mma::threads>>>(a, b, c);
    });
}
