// Step 10: a grouped GEMM for Hopper. Its problems lie in device memory, each with its own pointers
// and shape, so one small kernel writes their tensor maps, and then one launch multiplies them all.
#include <tilewright/pipeline/device_map.cuh>

#include "grouped_check.cuh"

using namespace tilewright;

constexpr int side = 128, depth = 64;
using Mma =
    BlockMma<TiledMma{"sm90_wgmma_ss_m64n128k16_bf16"_mma, "(2,1,1)"_layout}, side, side, depth>;
using Operand = SharedTile<BFloat16, side, depth>;
using Result = SharedTile<BFloat16, side, side>;
using Plan = SharedPlan<TileRing<4, Mma::threads, Operand, Operand>, Result>;

struct Maps {
    TileSource<Operand> a, b;
    TileTarget<Result> c;
};

__global__ void describe(const Problem* problems, int count, Maps* all_maps) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const Problem p = problems[index];
    Maps& maps = all_maps[index];
    if (p.m == 0 || p.n == 0) return;  // a map cannot describe an empty matrix
    write_map(maps.c, p.c, {p.m, p.n}, {p.c_stride, 1});
    if (p.k == 0) return;
    write_map(maps.a, p.a, {p.m, p.k}, {p.a_stride, 1});
    write_map(maps.b, p.b, {p.n, p.k}, {p.b_stride, 1});
}

/// The blocks take the tiles of all problems in turn. Each calls `start(maps, steps)` before its
/// first tile of a problem, and then `work(maps, steps, row, column)` for each.
template <class Start, class Work>
__device__ void for_own_tiles(const Problem* problems, int count, const Maps* maps, Start start,
                              Work work) {
    int tile = blockIdx.x;
    for (int i = 0; i < count; ++i) {
        const int down = ceil_div(problems[i].m, side),
                  tiles = down * ceil_div(problems[i].n, side);
        const int steps = ceil_div(problems[i].k, depth);
        if (tile < tiles) start(maps[i], steps);
        for (; tile < tiles; tile += gridDim.x)
            work(maps[i], steps, tile % down * side, tile / down * side);
        tile -= tiles;
    }
}

__global__ __launch_bounds__(Mma::threads + 32, 1) void multiply(const Problem* problems, int count,
                                                                 const Maps* all_maps) {
    const Plan plan;
    auto ring = plan.part<0>();
    const int thread = threadIdx.x;
    if (warp_index() == Mma::threads / 32) {
        if (!elect_one()) return;
        const auto acquire = [](const Maps& maps, int steps) {
            if (steps > 0) acquire_map(maps.a), acquire_map(maps.b);
        };
        const auto load = [&](const Maps& maps, int steps, int row, int column) {
            for (int k = 0; k < steps * depth; k += depth)
                ring.fill(maps.a.at(row, k), maps.b.at(column, k));
        };
        return for_own_tiles(problems, count, all_maps, acquire, load);
    }
    const auto acquire = [&](const Maps& maps, int) {
        if (thread == 0) acquire_map(maps.c);  // the thread that store_fragment copies in
    };
    const auto compute = [&](const Maps& maps, int steps, int row, int column) {
        Fragment<float, Mma::c> sums = {};
        for (int step = 0; step < steps; ++step) {
            const auto [a, b] = ring.wait();
            mma<Mma>(sums, a, b, thread);
            mma_wait<1>();
            if (step > 0) ring.release();
        }
        mma_wait<0>(sums);
        if (steps > 0) ring.release();
        store_fragment(maps.c.at(row, column), thread, sums, plan.part<1>(), 1);
    };
    for_own_tiles(problems, count, all_maps, acquire, compute);
}

int main() {
    return check_grouped<Maps>([](const Problem* problems, int count, Maps* maps, int blocks) {
        succeed(cudaFuncSetAttribute(multiply, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     Plan::bytes));
        describe<<<ceil_div(count, 32), 32>>>(problems, count, maps);
        multiply<<<blocks, Mma::threads + 32, Plan::bytes>>>(problems, count, maps);
    });
}
