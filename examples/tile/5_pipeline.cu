// Step 5: a pipelined GEMM for Hopper. One thread fills a ring of stages by TMA, and two warpgroups
// drain it with wgmma. The tensor maps and the descriptors both come from the tile's layout.
#include <tilewright/pipeline/tensor_map.hpp>

#include "harness.cuh"

using namespace tilewright;

constexpr int rows = 128, depth = 64, stages = 3;
using Mma = BlockMma<TiledMma{"sm90_wgmma_ss_m64n128k16_f32_bf16_bf16"_mma, "(2,1,1)"_layout}, rows,
                     rows, depth>;

constexpr SharedLayout tile = shared_tile(SwizzleMode::bytes128, Major::k, 16, {rows, depth});
constexpr int tile_bytes = tile.bytes(), alignment = tile.alignment();
constexpr int stage_bytes = 2 * tile_bytes;  // A, then B
constexpr int shared_bytes = alignment + stages * (stage_bytes + StageRing::bytes_per_stage);

__global__ void gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                     Output c, int steps) {
    extern __shared__ uint8_t shared[];
    const uint32_t base = round_up(shared_address(shared), alignment);
    const StageRing ring(base + stages * stage_bytes, stages);
    if (threadIdx.x == 0) ring.init(Mma::threads);
    __syncthreads();

    RingCursor cursor;
    if (warp_index() == Mma::threads / 32) {  // the producer
        if (!elect_one()) return;
        for (int step = 0; step < steps; ++step, ring.advance(cursor)) {
            const uint32_t stage = base + cursor.stage * stage_bytes;
            const Mbarrier full = ring.acquire(cursor, stage_bytes);
            tma_load(stage, a, blockIdx.x * rows, step * depth, full);
            tma_load(stage + tile_bytes, b, blockIdx.y * rows, step * depth, full);
        }
        return;
    }

    CRegisters<Mma::atom> sums = {};
    const int first_row = row_column_at<Mma::a>(threadIdx.x, 0).row;  // this warpgroup's
    for (int step = 0; step < steps; ++step, ring.advance(cursor)) {
        const uint32_t stage = base + cursor.stage * stage_bytes;
        const uint64_t a_tile = matrix_descriptor<tile>(stage);
        const uint64_t b_tile = matrix_descriptor<tile>(stage + tile_bytes);
        ring.wait(cursor);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < depth; k += 16) {
            wgmma<Mma::atom>(sums, advance_descriptor<tile>(a_tile, first_row, k),
                             advance_descriptor<tile>(b_tile, 0, k));
        }
        wgmma_commit();
        wgmma_wait<0>();
        pin_registers(sums);
        ring.release(cursor.stage);
    }
    store_tile<Mma::c>(c.tile<rows, rows>(blockIdx.x, blockIdx.y), threadIdx.x, sums);
}

int main() {
    return check_gemm(Feature::wgmma, [](Input a, Input b, Output c) {
        const auto map = [](Input x) {
            return make_tensor_map<tile>(x.data, x.extents[0], x.extents[1], x.strides[0]);
        };
        succeed(
            cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
        const dim3 grid(ceil_div(c.extents[0], rows), ceil_div(c.extents[1], rows));
        gemm<<<grid, Mma::threads + 32, shared_bytes>>>(map(a), map(b), c,
                                                        ceil_div(a.extents[1], depth));
    });
}
