// Step 4: four warps share swizzled tiles. cp.async fills one stage while ldmatrix and mma.sync
// drain the other. Runs on every GPU from Ampere on.
#include "harness.cuh"

using namespace tilewright;

constexpr int rows = 64, depth = 64;  // of the tiles of A and of B
using Mma =
    BlockMma<TiledMma{"sm80_m16n8k16_f32_bf16_bf16"_mma, "(2,2,1)"_layout}, rows, rows, depth>;

constexpr SharedLayout tile = shared_tile(SwizzleMode::bytes128, Major::k, 16, {rows, depth});
constexpr int tile_bytes = tile.bytes();

// 16 x 8 threads, each moving 8 adjacent elements.
constexpr TiledCopy fill{"cp_async_x4"_copy,
                         make_partition(row_major({16, 8}), row_major({1, 8}), rows, depth), 16};
constexpr TiledCopy load_a{"ldmatrix_x4"_copy, Mma::a, 16};
constexpr TiledCopy load_b{"ldmatrix_x4"_copy, Mma::b, 16};

__global__ void gemm(Input a, Input b, Output c) {
    __shared__ alignas(1024) uint8_t tiles[2][2][tile_bytes];  // (stage, operand)
    const int thread = threadIdx.x;
    const auto start_copies = [&](int step) {  // a tile past the end is all zeros
        auto& stage = tiles[step % 2];
        fill_shared<fill, tile>(shared_address(stage[0]), a.tile<rows, depth>(blockIdx.x, step),
                                thread);
        fill_shared<fill, tile>(shared_address(stage[1]), b.tile<rows, depth>(blockIdx.y, step),
                                thread);
        cp_async_commit();
    };

    CRegisters<Mma::atom> sums[Mma::n_repeats][Mma::m_repeats] = {};
    start_copies(0);
    for (int step = 0; step < ceil_div(a.extents[1], depth); ++step) {
        cp_async_wait<0>();
        __syncthreads();  // this stage is full, and everyone has read the other
        start_copies(step + 1);

        ARegisters<Mma::atom> a_parts[Mma::k_repeats][Mma::m_repeats];
        BRegisters<Mma::atom> b_parts[Mma::k_repeats][Mma::n_repeats];
        load_shared<load_a, tile>(a_parts, shared_address(tiles[step % 2][0]), thread);
        load_shared<load_b, tile>(b_parts, shared_address(tiles[step % 2][1]), thread);
        for (int k = 0; k < Mma::k_repeats; ++k) {
            for (int n = 0; n < Mma::n_repeats; ++n) {
                for (int m = 0; m < Mma::m_repeats; ++m) {
                    mma<Mma::atom>(sums[n][m], a_parts[k][m], b_parts[k][n]);
                }
            }
        }
    }
    cp_async_wait<0>();
    store_tile<Mma::c>(c.tile<rows, rows>(blockIdx.x, blockIdx.y), thread, sums);
}

int main() {
    return check_gemm(Feature::cp_async, [](Input a, Input b, Output c) {
        const dim3 grid(ceil_div(c.extents[0], rows), ceil_div(c.extents[1], rows));
        gemm<<<grid, Mma::threads>>>(a, b, c);
    });
}
