// Hopper's general GEMM. One thread fills a ring of stages with boxes of both operands, and each
// warpgroup multiplies 64 rows of the tile straight from shared memory. Blocks are persistent, and
// in a team of two each loads half of b for both.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/control.cuh"
#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/matmul_epilogue.cuh"
#include "tilewright/pipeline/ring.cuh"

namespace tilewright::detail::sm90_matmul {

template <int tile_index>
struct Kernel {
    static constexpr Tile tile = tiles[tile_index];
    static constexpr MmaAtom atom = tile.atom();
    static constexpr int shared_bytes = tile.shared_bytes();
    static_assert(shared_bytes ==
                  tile.barrier_offset() + tile.stages() * StageRing::bytes_per_stage);
};

extern __shared__ __align__(1024) uint8_t shared[];

/// Calls visit(corner) for each of this block's tiles.
template <class K, class Visit>
TILEWRIGHT_DEVICE void for_each_tile(const Params& p, Visit visit) {
    constexpr int rows = K::tile.rows, cols = K::tile.cols;
    Segments segments(p.schedule, blockIdx.x / p.team);
    for (Segment segment; segments.next(p.schedule, segment);) {
        const auto [down, across] = p.schedule.position(segment.tile);
        visit(Corner{across / p.col_tiles, (down * p.team + int(blockIdx.x) % p.team) * rows,
                     across % p.col_tiles * cols});
    }
}

template <class K>
class Producer {
public:
    TILEWRIGHT_DEVICE Producer(const Params& p, const StageRing& ring) : p_(p), ring_(ring) {}

    TILEWRIGHT_DEVICE void run() {
        prefetch(p_.a_map);
        prefetch(p_.b_map);
        wait_for_prior_kernels();
        for_each_tile<K>(p_, [&](Corner corner) {
#pragma unroll 1
            for (int step = 0; step < p_.schedule.steps; ++step, ring_.advance(cursor_)) {
                load_stage(corner, step * depth);
            }
        });
    }

private:
    static constexpr int depth = K::tile.depth(), stage_bytes = K::tile.stage_bytes();
    static constexpr int a_boxes = K::tile.rows / box_rows, b_boxes = K::tile.cols / box_rows;

    static TILEWRIGHT_DEVICE RowColumn locate(const Source& source, int batch, int row, int k) {
        const int line = batch * source.batch_lines;
        return source.major == Major::k ? RowColumn{line + row, k} : RowColumn{line + k, row};
    }

    TILEWRIGHT_DEVICE void load_stage(Corner corner, int k) const {
        const Mbarrier full = ring_.acquire(cursor_, stage_bytes);
        const uint32_t stage = shared_address(shared) + cursor_.stage * stage_bytes;
#pragma unroll
        for (int i = 0; i < a_boxes; ++i) {
            const auto [row, col] = locate(p_.a, corner.batch, corner.row + i * box_rows, k);
            tma_load(stage + i * box_bytes, p_.a_map, row, col, full);
        }
#pragma unroll
        for (int i = 0; i < b_boxes; ++i) {
            const auto [row, col] = locate(p_.b, corner.batch, corner.col + i * box_rows, k);
            const uint32_t to = stage + (a_boxes + i) * box_bytes;
            if (p_.team == 1) {
                tma_load(to, p_.b_map, row, col, full);
            } else if (i % 2 == blockIdx.x % 2) {
                tma_multicast(to, p_.b_map, row, col, full, 0b11);
            }
        }
    }

    const Params& p_;
    StageRing ring_;
    RingCursor cursor_;
};

template <class K>
class Consumer {
public:
    TILEWRIGHT_DEVICE Consumer(const Params& p, const StageRing& ring, int warp)
        : p_(p), ring_(ring), warp_(warp) {}

    TILEWRIGHT_DEVICE void run() {
        constexpr int staging = K::tile.staging_offset();
        wait_for_prior_kernels();
        for_each_tile<K>(p_, [&](Corner corner) {
            corner.row += warp_ * warp_rows;
            const WarpOutput<K::atom> output(p_, corner,
                                             shared + staging + warp_ * warp_staging_bytes);
            Sums sums = {};
            if constexpr (K::tile.promotes) {
                multiply_promoting(corner, sums);
            } else {
                p_.a.major == Major::k ? multiply_any_b<Major::k>(sums)
                                       : multiply_any_b<Major::mn>(sums);
            }
            output.store(sums);
        });
        tma_store_wait();
    }

private:
    using Sums = CRegisters<K::atom>;
    static constexpr int depth = K::tile.depth(), stage_bytes = K::tile.stage_bytes();

    template <Major a_major, Major b_major>
    struct Order {
        static constexpr MmaAtom atom = K::atom.with({a_major, b_major});
        static constexpr SharedLayout a = operand_tile(K::tile.bits(), a_major, box_rows);
        static constexpr SharedLayout b = operand_tile(K::tile.bits(), b_major, K::tile.cols);
    };

    template <Major a_major>
    TILEWRIGHT_DEVICE void multiply_any_b(Sums& sums) {
        p_.b.major == Major::k ? multiply<Order<a_major, Major::k>>(p_.schedule.steps, sums)
                               : multiply<Order<a_major, Major::mn>>(p_.schedule.steps, sums);
    }

    TILEWRIGHT_DEVICE void multiply_promoting(Corner corner, Sums& totals) {
        constexpr int steps = promoted_depth / depth;
        const int a_tile = min(corner.row, int(p_.output.out.rows) - 1) / promoted_depth;
        const int b_tile = corner.col / promoted_depth;
        Sums sums = {};
#pragma unroll 1
        for (int run = 0; run * steps < p_.schedule.steps; ++run) {
            const float a_scale = p_.a.tile_scales(a_tile, run);
            const float b_scale = p_.b.tile_scales(b_tile, run);
            const int left = p_.schedule.steps - run * steps;
            multiply<Order<Major::k, Major::k>>(steps == 1 ? 1 : min(steps, left), sums);
#pragma unroll
            for (int i = 0; i < K::tile.cols / 2; ++i) totals[i] += sums[i] * (a_scale * b_scale);
        }
    }

    /// Replaces the sums with the product of the next stages.
    template <class O>
    TILEWRIGHT_DEVICE void multiply(int steps, Sums& sums) {
        constexpr int a_bytes = K::tile.groups() * box_bytes, atom_depth = K::atom.k;
        const uint64_t a = matrix_descriptor<O::a>(shared_address(shared) + warp_ / 4 * box_bytes);
        const uint64_t b = matrix_descriptor<O::b>(shared_address(shared) + a_bytes);
        int previous = 0;
        pin_registers(sums);
#pragma unroll 1
        for (int step = 0; step < steps; ++step, ring_.advance(cursor_)) {
            const uint32_t stage = cursor_.stage * (stage_bytes / 16);
            ring_.wait(cursor_);
            wgmma_fence();
#pragma unroll
            for (int k = 0; k < depth; k += atom_depth) {
                wgmma<O::atom>(sums, advance_descriptor<O::a>(a + stage, 0, k),
                               advance_descriptor<O::b>(b + stage, 0, k), step > 0 || k > 0);
            }
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0) release(previous);
            previous = cursor_.stage;
        }
        wgmma_wait<0>();
        pin_registers(sums);
        release(previous);
    }

    /// Each producer of the team writes to this block's stage.
    TILEWRIGHT_DEVICE void release(int stage) const {
        const int lane = threadIdx.x % 32;
        if (lane < p_.team) arrive_at(ring_.empty(stage), lane);
    }

    const Params& p_;
    StageRing ring_;
    RingCursor cursor_;
    int warp_;
};

template <class K>
__global__ __launch_bounds__(K::tile.threads(),
                             1) void matmul_kernel(const __grid_constant__ Params p) {
    constexpr int consumer_warps = K::tile.rows / warp_rows;
    constexpr int barriers = K::tile.barrier_offset(), stages = K::tile.stages();
    constexpr bool moves_registers = K::tile.groups() > 1;

    const StageRing ring(shared_address(shared) + barriers, stages);
    const int warp = warp_index();
    if (warp == 0 && elect_one()) ring.init(consumer_warps * p.team);
    p.team > 1 ? cluster_sync_shared() : __syncthreads();
    launch_dependents();

    if (warp >= consumer_warps) {
        if constexpr (moves_registers) shrink_registers<40>();
        if (warp == consumer_warps && elect_one()) Producer<K>(p, ring).run();
    } else {
        if constexpr (moves_registers) grow_registers<232>();
        Consumer<K>(p, ring, warp).run();
    }
    // No block may leave while the other still arrives at its barriers.
    if (p.team > 1) cluster_sync_shared();
}

}  // namespace tilewright::detail::sm90_matmul
