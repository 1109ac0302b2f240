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
        const CachePolicy policy =
            p_.schedule.token_tiles == 1 ? CachePolicy::evict_first() : CachePolicy::normal();

        // Weights do not depend on the kernel before this one, so they fill the ring while it ends.
        Walk ahead(p_.schedule), walk = ahead;
        for (; ahead.cursor.lap == 0 && ahead.find_step(p_.schedule); ahead.advance(ring_)) {
            load_weights(ahead, ring_.acquire(ahead.cursor, stage_bytes), policy);
        }
        wait_for_prior_kernels();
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
          slab_(group % row_groups),
          depth_group_(depth_groups == 1 ? 0 : group / row_groups) {}

    TILEWRIGHT_DEVICE void run() {
        const Schedule& schedule = p_.schedule;
        Segments segments(schedule, blockIdx.x);
        Segment segment;
        Sums sums;
        if constexpr (K::tile.grid == Grid::clustered) {
            segments.next(schedule, segment);
            const Output output = multiply_segment(segment, sums);
            finish_in_cluster(sums, output);
        } else {
            while (segments.next(schedule, segment)) {
                const bool is_split = segment.end - segment.begin < schedule.steps;
                const WorkspaceSum<consumers> total(schedule, segment.tile, p_.workspace);
                wait_for_prior_kernels();
                if (is_split) total.prepare();
                const Output output = multiply_segment(segment, sums);
                if (!is_split || total.finish(sums)) output.store(p_, sums);
            }
        }
    }

private:
    static constexpr int tokens = K::tile.tokens, consumers = K::tile.consumers();
    static constexpr int row_groups = K::tile.row_groups, depth_groups = K::tile.depth_groups;
    static constexpr int chunks = K::tile.group_chunks;
    static constexpr int x_bytes = K::tile.x_bytes(), box_bytes = K::tile.box_bytes();
    static constexpr int weight_bytes = K::tile.weight_bytes(K::format);
    using Output = SlabOutput<K::atom>;
    using Sums = CRegisters<K::atom>;

    TILEWRIGHT_DEVICE Output multiply_segment(const Segment& segment, Sums& sums) {
        const TilePosition position = p_.schedule.position(segment.tile);
        const int slab = position.row_tile * row_groups + slab_;
        Output::prefetch(p_, slab, thread_);
        multiply(warp_uniform(segment.end - segment.begin), sums);
        wait_for_prior_kernels();
        return Output(p_, decoder_, position.token_tile * tokens, slab, thread_);
    }

    TILEWRIGHT_DEVICE void multiply(int steps, Sums& sums) {
        constexpr int batch = chunk_steps / 2;
        const int first_chunk = depth_group_ * chunks;
        const uint8_t* weights =
            shared + p_.shared.weights + at<K::stage_weights>(slab_, first_chunk);
        const uint64_t x =
            matrix_descriptor<K::boxes>(shared_address(shared) + first_chunk * box_bytes);
        const bool releases = thread_ % 32 == 0;
        ARegisters<K::atom> a[2][batch];
        int previous = -1;
#pragma unroll
        for (float& sum : sums) sum = 0;
        pin_registers(sums);
#pragma unroll 1
        for (int step = 0; step < steps; ++step, ring_.advance(cursor_)) {
            const uint64_t stage_x = x + uint32_t(cursor_.stage * (x_bytes / 16));
            ring_.wait(cursor_);
#pragma unroll
            for (int c = 0; c < chunks; ++c) {
                ChunkWords<K::format> words;
                words.load(weights + cursor_.stage * weight_bytes + at<K::stage_weights>(0, c),
                           thread_);
#pragma unroll
                for (int half = 0; half < 2; ++half) {
#pragma unroll
                    for (int i = 0; i < batch; ++i)
                        decoder_.decode(words, half * batch + i, a[half][i]);
                    pin_registers(a[half]);
                    wgmma_fence();
#pragma unroll
                    for (int i = 0; i < batch; ++i) {
                        const int k = (half * batch + i) * step_depth;
                        wgmma<K::atom>(sums, a[half][i],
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

    /// The block has no other tile, so its partial sums take over the ring's memory.
    TILEWRIGHT_DEVICE void finish_in_cluster(const Sums& sums, const Output& output) const {
        constexpr int quads = Output::quads, part_quads = row_groups * quads * group_threads;
        float4* partials =
            reinterpret_cast<float4*>(shared) + slab_ * quads * group_threads + thread_;
        sync_threads(1, consumers);
#pragma unroll
        for (int i = 0; i < quads; ++i) {
            partials[depth_group_ * part_quads + i * group_threads] = quad_of(sums, i);
        }
        cluster_sync_shared();
        sum_over_cluster<quads, depth_groups, group_threads, part_quads>(
            shared_address(partials), p_.schedule.cluster,
            cluster_rank() * depth_groups + depth_group_,
            [&](int first, int step, const auto& totals) {
                output.store(p_, totals, first, step);
            });
        // No block may leave while another still reads it.
        cluster_arrive_relaxed();
        cluster_wait();
    }

    const Params& p_;
    StageRing ring_;
    RingCursor cursor_;
    Decoder<K::format, K::type> decoder_;
    int thread_, slab_, depth_group_;
};

template <class K>
__global__ __launch_bounds__(K::tile.threads(), K::tile.sm_blocks) void linear_kernel(
    const __grid_constant__ Params p) {
    constexpr int consumer_warps = K::tile.consumers() / 32;
    constexpr bool moves_registers = K::tile.moves_registers();

    const StageRing ring(shared_address(shared) + p.shared.barriers, p.stages);
    const int warp = warp_index();
    if (warp == 0 && elect_one()) ring.init(consumer_warps);
    __syncthreads();
    launch_dependents();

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
