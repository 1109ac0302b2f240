// Step 7: tcgen05 on sm_100. A pair of blocks multiplies one 256 x 128 tile into tensor memory, and
// each holds half of A and half of B. Two pairs side by side share their A by TMA multicast.
#include <tilewright/pipeline/tensor_map.hpp>

#include "harness.cuh"

using namespace tilewright;

constexpr MmaAtom atom = "sm100_f16_2cta_m256n128k16_bf16"_mma;
using Memory = TensorMemory<2>;
constexpr int rows = 128, columns = 128, depth = 64, stages = 3;  // a block's part of C

// Every copy is a box of 64 rows. A stage has two of A, and then one of B.
constexpr SharedLayout box = shared_tile(SwizzleMode::bytes128, Major::k, 16, {64, depth});
constexpr int box_bytes = box.bytes(), alignment = box.alignment(), stage_bytes = 3 * box_bytes;
constexpr int shared_bytes = alignment + stages * (stage_bytes + StageRing::bytes_per_stage);

__device__ void sync_cluster() {
    Memory::fence_before_sync();
    cluster_sync();
    Memory::fence_after_sync();
}

__global__ __cluster_dims__(2, 2) void gemm(const __grid_constant__ TensorMap a,
                                            const __grid_constant__ TensorMap b, Output c,
                                            int steps) {
    extern __shared__ uint8_t shared[];
    __shared__ uint64_t done_barrier;
    __shared__ uint32_t sums;  // their address in tensor memory
    const uint32_t base = round_up(shared_address(shared), alignment);
    const StageRing ring(base + stages * stage_bytes, stages);
    const Mbarrier done{shared_address(&done_barrier)};
    const int warp = warp_index(), half = cluster_rank() % 2, pair = cluster_rank() / 2;

    if (threadIdx.x == 0) {
        done.init(1);
        ring.init(2);  // a stage is free when both pairs have read it
    }
    sync_cluster();
    if (warp == 0) Memory::allocate<columns>(shared_address(&sums));
    sync_cluster();

    RingCursor cursor;
    if (warp == 0 && elect_one()) {  // the producer
        for (int step = 0; step < steps; ++step, ring.advance(cursor)) {
            const uint32_t stage = base + cursor.stage * stage_bytes;
            const Mbarrier full{cluster_address(ring.full(cursor.stage).address, 2 * pair)};
            ring.wait_free(cursor);
            if (half == 0) ring.full(cursor.stage).arrive_expecting(2 * stage_bytes);
            tma_pair_multicast(stage + pair * box_bytes, a, blockIdx.x * rows + pair * 64,
                               step * depth, full, 0b0101 << half);
            tma_pair_load(stage + 2 * box_bytes, b, blockIdx.y * columns + half * 64, step * depth,
                          full);
        }
        ring.drain(cursor);
    } else if (warp == 1 && half == 0 && elect_one()) {  // one thread multiplies for the pair
        for (int step = 0; step < steps; ++step, ring.advance(cursor)) {
            const uint32_t stage = base + cursor.stage * stage_bytes;
            const uint64_t a_tile = matrix_descriptor<box, MmaInstruction::tcgen05>(stage);
            const uint64_t b_tile =
                matrix_descriptor<box, MmaInstruction::tcgen05>(stage + 2 * box_bytes);
            ring.wait(cursor);
            Memory::fence_after_sync();
#pragma unroll
            for (int k = 0; k < depth; k += 16) {
                tcgen05_mma<atom>(sums, advance_descriptor<box>(a_tile, 0, k),
                                  advance_descriptor<box>(b_tile, 0, k), step > 0 || k > 0);
            }
            Memory::commit(ring.empty(cursor.stage), 0b1111);
        }
        Memory::commit(done, 0b11 << 2 * pair);
    }
    __syncwarp();

    // Each thread takes one row, which is one lane of tensor memory.
    done.wait(0);
    Memory::fence_after_sync();
    const auto own = c.tile<rows, columns>(blockIdx.x, blockIdx.y);
    for (int first = 0; first < columns; first += 16) {
        float values[16];
        copy<"tcgen05_ld_32x32b_x16"_copy>(
            values, sums + at<accumulator_addresses(atom)>(32 * warp, first));
        Memory::wait_loads();
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            if (own.contains(threadIdx.x, first + i)) own(threadIdx.x, first + i) = values[i];
        }
    }
    sync_cluster();
    if (warp == 0) Memory::free<columns>(sums);
}

int main() {
    return check_gemm(Feature::tcgen05_cta_group_2, [](Input a, Input b, Output c) {
        const auto map = [](Input x) {
            return make_tensor_map<box>(x.data, x.extents[0], x.extents[1], x.strides[0]);
        };
        succeed(
            cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
        const dim3 grid(2 * ceil_div(c.extents[0], 2 * rows),
                        2 * ceil_div(c.extents[1], 2 * columns));
        gemm<<<grid, rows, shared_bytes>>>(map(a), map(b), c, ceil_div(a.extents[1], depth));
    });
}
