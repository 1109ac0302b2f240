// Hopper's linear layer, for every M. It computes y's transpose, w x^T: only wgmma's A operand can
// come from registers, which is where weights are decoded, and B can be as narrow as 8 tokens.
//
// One thread fills a ring of stages with x and packed weights. Warpgroups decode half a chunk while
// the tensor cores multiply the half before it.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/sm90/decode.cuh"
#include "tilewright/kernels/sm90/epilogue.cuh"
#include "tilewright/kernels/split_sum.cuh"
#include "tilewright/pipeline/ring.cuh"

namespace tilewright::detail::sm90 {

template <Format format_, DType type_, int tile_index>
struct Kernel {
    static constexpr Format format = format_;
    static constexpr DType type = type_;
    static constexpr Tile tile = tiles[tile_index];
    static constexpr MmaAtom atom = wgmma_atom(tile.tokens, type, Storage::registers);
    static constexpr SharedLayout box = tile.token_box();
    /// A stage's x: (token, k, chunk).
    static constexpr SharedLayout boxes = shared_tile(box.mode, box.major, box.element_bits,
                                                      {tile.tokens, chunk_depth, tile.chunks()});
    /// A stage's weights: (slab, chunk) to the byte.
    static constexpr Layout stage_weights{
        {tile.slabs(), tile.chunks()}, {tile.chunks() * chunk_bytes(format), chunk_bytes(format)}};
};

extern __shared__ __align__(1024) uint8_t shared[];

template <class K>
class Producer {
public:
    TILEWRIGHT_DEVICE Producer(const Params& p, uint32_t shared, const StageRing& ring)
        : p_(p), shared_(shared), ring_(ring) {}

    TILEWRIGHT_DEVICE void run() const {
        prefetch(p_.x_map);
        // Weights that one token tile reads once should not push x out of L2.
        const CachePolicy policy = p_.schedule.token_tiles == 1 && !(p_.debug & 2)
                                       ? CachePolicy::evict_first()
                                       : CachePolicy::normal();

        // Weights do not depend on the kernel before this one, so they fill the ring while it ends.
        Walk ahead(p_.schedule), walk = ahead;
        for (; ahead.cursor.lap == 0 && ahead.find_step(p_.schedule); ahead.advance(ring_)) {
            load_weights(ahead, ring_.acquire(ahead.cursor, stage_bytes), policy);
        }
        wait_for_prior_kernels();
        if (p_.debug & 4) launch_dependents();
        for (; walk.cursor.lap == 0 && walk.find_step(p_.schedule); walk.advance(ring_)) {
            load_x(walk, ring_.full(walk.cursor.stage));
        }
        for (; walk.find_step(p_.schedule); walk.advance(ring_)) {
            const Mbarrier full = ring_.acquire(walk.cursor, stage_bytes);
            load_weights(walk, full, policy);
            load_x(walk, full);
        }
    }

private:
    static constexpr int slabs = K::tile.slabs(), chunks = K::tile.chunks();
    static constexpr int tokens = K::tile.tokens, box_bytes = K::tile.box_bytes();
    static constexpr int weight_bytes = K::tile.weight_bytes(K::format);
    static constexpr int stage_bytes = K::tile.x_bytes() + weight_bytes;

    /// The block's steps, across its segments.
    struct Walk {
        Segments segments;
        Segment rest = {};
        TilePosition position = {};
        RingCursor cursor;

        TILEWRIGHT_DEVICE explicit Walk(const Schedule& schedule) : segments(schedule, blockIdx.x) {
            find_step(schedule);
        }
        TILEWRIGHT_DEVICE bool find_step(const Schedule& schedule) {
            if (rest.begin < rest.end) return true;
            Segment next;
            if (!segments.next(schedule, next)) return false;
            rest = next;
            position = schedule.position(rest.tile);
            return true;
        }
        TILEWRIGHT_DEVICE void advance(const StageRing& ring) {
            ++rest.begin;
            ring.advance(cursor);
        }
    };

    /// Past the edges the last slab or chunk is loaded again. Those rows are never stored, and
    /// those chunks meet the zeros that TMA puts past the end of x.
    TILEWRIGHT_DEVICE void load_weights(const Walk& walk, Mbarrier full, CachePolicy policy) const {
        constexpr int bytes = chunk_bytes(K::format);
        const int slab_count = p_.w.slabs(), slab_chunks = p_.w.slab_chunks();
        const int first = walk.rest.begin * chunks;
        const uint32_t stage = shared_ + p_.shared.weights + walk.cursor.stage * weight_bytes;
#pragma unroll
        for (int s = 0; s < slabs; ++s) {
            const int slab = min(walk.position.row_tile * slabs + s, slab_count - 1);
            const uint8_t* from = p_.w.chunks + int64_t(slab) * slab_chunks * bytes;
            if (chunks == 1 || first + chunks <= slab_chunks) {
                bulk_load(stage + at<K::stage_weights>(s, 0), from + first * bytes, chunks * bytes,
                          full, policy);
            } else {
#pragma unroll 1
                for (int c = 0; c < chunks; ++c) {
                    bulk_load(stage + at<K::stage_weights>(s, c),
                              from + min(first + c, slab_chunks - 1) * bytes, bytes, full, policy);
                }
            }
        }
    }

    TILEWRIGHT_DEVICE void load_x(const Walk& walk, Mbarrier full) const {
#pragma unroll
        for (int c = 0; c < chunks; ++c) {
            tma_load(shared_ + (walk.cursor.stage * chunks + c) * box_bytes, p_.x_map,
                     walk.position.token_tile * tokens,
                     (walk.rest.begin * chunks + c) * chunk_depth, full);
        }
    }

    const Params& p_;
    uint32_t shared_;
    StageRing ring_;
};

template <class K>
class Consumer {
public:
    TILEWRIGHT_DEVICE Consumer(const Params& p, const StageRing& ring, int group)
        : p_(p),
          ring_(ring),
          decoder_(*p.w.headroom),
          thread_(threadIdx.x % group_threads),
          first_slab_(group % row_groups * slabs),
          depth_group_(depth_groups == 1 ? 0 : group / row_groups) {}

    TILEWRIGHT_DEVICE void run() {
        const Schedule& schedule = p_.schedule;
        Segments segments(schedule, blockIdx.x);
        Segment segment;
        Sums sums;
        Output outputs[slabs];
        if constexpr (K::tile.grid == Grid::clustered) {
            segments.next(schedule, segment);
            multiply_segment(segment, sums, outputs);
            finish_in_cluster(sums, outputs);
        } else {
            while (segments.next(schedule, segment)) {
                const bool is_split = segment.end - segment.begin < schedule.steps;
                const WorkspaceSum<consumers> total(schedule, segment.tile, p_.workspace);
                wait_for_prior_kernels();
                if (is_split) total.prepare();
                multiply_segment(segment, sums, outputs);
                if (is_split && !total.finish(sums)) continue;
                if ((p_.debug & 1) && sums[0][0] != 1234.5f) continue;
                Pairs pairs;
#pragma unroll
                for (int s = 0; s < slabs; ++s) outputs[s].finish(sums[s], pairs[s]);
                pin_registers(pairs);
                if (can_stage && p_.staged && !is_split) {
                    store_staged(pairs, outputs);
                    continue;
                }
#pragma unroll
                for (int s = 0; s < slabs; ++s) outputs[s].store(p_, pairs[s]);
            }
            if (can_stage && thread_ == 0) tma_store_wait();
        }
    }

private:
    static constexpr int tokens = K::tile.tokens, consumers = K::tile.consumers();
    static constexpr int slabs = K::tile.group_slabs, chunks = K::tile.group_chunks;
    static constexpr int row_groups = K::tile.row_groups, depth_groups = K::tile.depth_groups;
    static constexpr int x_bytes = K::tile.x_bytes(), box_bytes = K::tile.box_bytes();
    static constexpr int weight_bytes = K::tile.weight_bytes(K::format);
    static constexpr bool can_stage = K::tile.moves_registers();
    using Output = SlabOutput<K::atom>;
    using Pairs = uint32_t[slabs][Output::quads][2];
    using Sums = CRegisters<K::atom>[slabs];

    TILEWRIGHT_DEVICE void multiply_segment(const Segment& segment, Sums& sums,
                                            Output (&outputs)[slabs]) {
        const TilePosition position = p_.schedule.position(segment.tile);
        const int slab = position.row_tile * (row_groups * slabs) + first_slab_;
#pragma unroll
        for (int s = 0; s < slabs; ++s) Output::prefetch(p_, slab + s, thread_);
        multiply(warp_uniform(segment.end - segment.begin), sums);
        wait_for_prior_kernels();
#pragma unroll
        for (int s = 0; s < slabs; ++s) {
            outputs[s].load(p_, decoder_, position.token_tile * tokens, slab + s, thread_);
        }
    }

    TILEWRIGHT_DEVICE void multiply(int steps, Sums& sums) {
        constexpr int batch = chunk_steps / 2;
        const uint8_t* weights =
            shared + p_.shared.weights + at<K::stage_weights>(first_slab_, depth_group_ * chunks);
        const uint64_t x =
            matrix_descriptor<K::boxes>(shared_address(shared) + depth_group_ * chunks * box_bytes);
        const bool releases = thread_ % 32 == 0;
        ARegisters<K::atom> a[2][batch][slabs];
        int previous = -1;
#pragma unroll
        for (int i = 0; i < slabs * tokens / 2; ++i) sums[i / (tokens / 2)][i % (tokens / 2)] = 0;
        pin_registers(sums);
#pragma unroll 1
        for (int step = 0; step < steps; ++step, ring_.advance(cursor_)) {
            const uint64_t stage_x = x + uint32_t(cursor_.stage * (x_bytes / 16));
            ring_.wait(cursor_);
#pragma unroll
            for (int c = 0; c < chunks; ++c) {
                ChunkWords<K::format> words[slabs];
#pragma unroll
                for (int s = 0; s < slabs; ++s) {
                    words[s].load(
                        weights + cursor_.stage * weight_bytes + at<K::stage_weights>(s, c),
                        thread_);
                }
#pragma unroll
                for (int half = 0; half < 2; ++half) {
#pragma unroll
                    for (int i = 0; i < batch * slabs; ++i) {
                        decoder_.decode(words[i % slabs], half * batch + i / slabs,
                                        a[half][i / slabs][i % slabs]);
                    }
                    pin_registers(a[half]);
                    wgmma_fence();
#pragma unroll
                    for (int i = 0; i < batch * slabs; ++i) {
                        const int k = (half * batch + i / slabs) * step_depth;
                        wgmma<K::atom>(sums[i % slabs], a[half][i / slabs][i % slabs],
                                       stage_x + advance_descriptor<K::boxes>(0, 0, k, c));
                    }
                    wgmma_commit();
                    // Frees the other half's registers and, the first time, the stage before.
                    wgmma_wait<1>();
                    if (c == 0 && half == 0 && releases && previous >= 0) ring_.release(previous);
                }
            }
            previous = cursor_.stage;
        }
        wgmma_wait<0>();
        pin_registers(sums);
        if (releases) ring_.release(previous);
    }

    TILEWRIGHT_DEVICE void store_staged(const Pairs& pairs, const Output (&outputs)[slabs]) const {
        uint8_t* staging = shared + p_.shared.staging + first_slab_ * box_bytes;
        const int barrier = 1 + first_slab_;
        if (thread_ == 0) tma_store_wait();
        sync_threads(barrier, group_threads);
#pragma unroll
        for (int s = 0; s < slabs; ++s) {
            outputs[s].template stage<K::box>(staging + s * box_bytes, pairs[s], thread_);
        }
        fence_async_proxy();
        sync_threads(barrier, group_threads);
        if (thread_ != 0) return;
#pragma unroll
        for (int s = 0; s < slabs; ++s) {
            tma_store(p_.y_map, outputs[s].first_token(), outputs[s].first_row(),
                      shared_address(staging + s * box_bytes));
        }
        tma_store_commit();
    }

    /// The block has no other tile, so its partial sums take over the ring's memory.
    TILEWRIGHT_DEVICE void finish_in_cluster(const Sums& sums,
                                             const Output (&outputs)[slabs]) const {
        constexpr int quads = Output::quads,
                      part_quads = row_groups * slabs * quads * group_threads;
        float4* partials =
            reinterpret_cast<float4*>(shared) + first_slab_ * quads * group_threads + thread_;
        sync_threads(1, consumers);
#pragma unroll
        for (int i = 0; i < slabs * quads; ++i) {
            partials[depth_group_ * part_quads + i * group_threads] =
                quad_of(sums[i / quads], i % quads);
        }
        cluster_sync_shared();
#pragma unroll
        for (int s = 0; s < slabs; ++s) {
            sum_over_cluster<quads, depth_groups, group_threads, part_quads>(
                shared_address(partials + s * quads * group_threads), p_.schedule.cluster,
                cluster_rank() * depth_groups + depth_group_,
                [&]<int count>(int first, int step, const float(&totals)[count]) {
                    uint32_t pairs[count / 4][2];
                    outputs[s].finish(totals, pairs);
                    outputs[s].store(p_, pairs, first, step);
                });
        }
        // No block may leave while another still reads it.
        cluster_arrive_relaxed();
        cluster_wait();
    }

    const Params& p_;
    StageRing ring_;
    RingCursor cursor_;
    Decoder<K::format, K::type> decoder_;
    int thread_, first_slab_, depth_group_;
};

template <class K>
__global__ __launch_bounds__(K::tile.threads(), K::tile.sm_blocks) void linear_kernel(
    const __grid_constant__ Params p) {
    constexpr int consumer_warps = K::tile.consumers() / 32;
    constexpr bool moves_registers = K::tile.moves_registers();

    StageRing ring(shared_address(shared) + p.shared.barriers, p.stages);
    ring.debug = p.debug;
    const int warp = warp_index();
    if (warp == 0 && elect_one()) ring.init(consumer_warps);
    __syncthreads();
    if (!(p.debug & 4)) launch_dependents();

    if (warp >= consumer_warps) {
        if constexpr (moves_registers) shrink_registers<K::tile.producer_registers()>();
        if (warp == consumer_warps && elect_one())
            Producer<K>(p, shared_address(shared), ring).run();
    } else {
        if constexpr (moves_registers) grow_registers<K::tile.consumer_registers()>();
        Consumer<K>(p, ring, warp / 4).run();
    }
}

}  // namespace tilewright::detail::sm90
