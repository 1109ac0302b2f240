// Hopper's general GEMM. CTAs are persistent, and in a pair each loads half of w for both.
//
//   one thread -- TMA --> ring of stages -- wgmma --> 1 or 2 warpgroups, with 64 tokens each
//     --> stream-K sum --> each warp's 2 staging boxes -- TMA --> y
//   shared memory: [stage][boxes of x | boxes of w], [warp] staging, barriers
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/control.cuh"
#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/epilogue/segment.cuh"
#include "tilewright/kernels/scheduler/places.cuh"
#include "tilewright/kernels/sm90/boxes.cuh"
#include "tilewright/kernels/sm90/gemm_tiles.hpp"
#include "tilewright/pipeline/ring.cuh"

namespace tilewright::detail::sm90_gemm {

template <int kind, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(kind, shape);
    static constexpr MmaAtom atom = tile.atom();
    static constexpr Partition held = warp_accumulators(warp_rows, tile.rows);
    static constexpr int consumers = tile.groups() * group_threads;
    using Places = detail::Places<tile.tokens, tile.rows,
                                  tile.kind.takes_packed() ? Groups::any : Groups::batch>;
    using Params = sm90_gemm::Params;
    static constexpr bool runs_here = true, has_spare_registers = tile.parts() == 1;
    static constexpr int budgeted_threads = tile.threads(), blocks_per_sm = 1;
    static_assert(tile.shared_bytes() ==
                  tile.barrier_offset() + tile.stages() * StageRing::bytes_per_stage);
};

extern __shared__ __align__(1024) uint8_t shared[];

/// Experts' results never leave by TMA, so their table takes the place of the staging boxes.
template <class K>
TILEWRIGHT_DEVICE auto places_of(const Params& p) {
    constexpr int staging = K::tile.staging_offset();
    static_assert(expert_table_bytes(max_experts) <= K::tile.staging_bytes());
    return typename K::Places(p, shared + staging);
}

template <class K>
TILEWRIGHT_DEVICE void produce(const Params& p, const StageRing& ring) {
    constexpr int depth = K::tile.depth(), stage_bytes = K::tile.stage_bytes();
    constexpr int x_boxes = K::tile.tokens / box_rows, w_boxes = K::tile.rows / box_rows;
    prefetch(p.x.map);
    prefetch(p.w.map);
    wait_for_prior_kernels();
    RingCursor cursor;
    places_of<K>(p).for_each(p.paired, [&](Segment segment, const Place& place) {
#pragma unroll 1
        for (int k = segment.begin * depth; k < segment.end * depth; k += depth) {
            const Mbarrier full =
                ring.acquire(cursor, stage_bytes - box_bytes + p.x_box_rows * int(swizzle));
#pragma unroll
            for (int i = 0; i < x_boxes + w_boxes; ++i) {
                const Boxes& from = i < x_boxes ? p.x : p.w;
                const uint32_t to =
                    shared_address(shared) + cursor.stage * stage_bytes + i * box_bytes;
                const int row =
                    i < x_boxes ? place.token + i * box_rows : place.row + (i - x_boxes) * box_rows;
                const bool is_k = from.major == Major::k;
                const int at[] = {is_k ? k : row, is_k ? row : k,
                                  int(place.group) * from.group_step};
                if (i < x_boxes || !p.paired) {
                    copy_box<BoxCopy::load>(to, from.map, at, full);
                } else if (i % 2 == blockIdx.x % 2) {
                    copy_box<BoxCopy::multicast>(to, from.map, at, full, 0b11);
                }
            }
            ring.advance(cursor);
        }
    });
}

template <class K>
class Consumer {
public:
    TILEWRIGHT_DEVICE Consumer(const Params& p, const StageRing& ring, int warp)
        : p_(p), ring_(ring), warp_(warp) {}

    TILEWRIGHT_DEVICE void run() {
        wait_for_prior_kernels();
        places_of<K>(p_).clear_other_rows(warp_, K::consumers / 32);
        places_of<K>(p_).for_each(p_.paired, [&](Segment segment, const Place& place) {
            const int steps = segment.end - segment.begin;
            const auto multiply = [&](Accumulator& acc) {
                if constexpr (K::tile.kind.promotes) {
                    multiply_promoting(place, segment, acc);
                } else if constexpr (K::tile.bits() != 16) {
                    this->template multiply<Order<Major::k, Major::k>>(steps, acc);
                } else {
                    p_.x.major == Major::k ? multiply_any_b<Major::k>(steps, acc)
                                           : multiply_any_b<Major::mn>(steps, acc);
                }
            };
            complete_segment<K, Sum>(
                p_, segment, [&](int) { return place.from(warp_ * warp_rows, 0); }, multiply,
                [&](Place own, auto& acc, const auto& scaling) {
                    return store(own, acc, scaling);
                });
        });
        tma_store_wait();
    }

private:
    using Sum = Register<K::atom.c>;
    using Accumulator = Sum[K::held.values()];
    using Sums = CRegisters<K::atom>;
    static constexpr int depth = K::tile.depth(), stage_bytes = K::tile.stage_bytes();

    template <Major a_major, Major b_major>
    struct Order {
        static constexpr MmaAtom atom = K::atom.with({a_major, b_major});
        static constexpr SharedLayout a = operand_tile(K::tile.bits(), a_major, box_rows);
        static constexpr SharedLayout b = operand_tile(K::tile.bits(), b_major, K::tile.rows);
    };

    template <class Value, class Scaling>
    TILEWRIGHT_DEVICE bool store(const Place& place, Fragment<Value, K::held>& acc,
                                 const Scaling& scaling) const {
        if (!p_.stores_boxes) return false;
        constexpr int staging = K::tile.staging_offset();
        const uint32_t own = shared_address(shared) + staging + warp_ * warp_staging_bytes;
        if constexpr (K::tile.stores_sums() && same_type<Value, Sum>) {
            if (!same_type<Sum, float> || p_.epilogue.y.type == DType::f32)
                return store_boxes<32>(p_, acc, scaling, place, own), true;
        }
        if constexpr (same_type<Value, float>) store_boxes(p_, acc, scaling, place, own);
        return true;
    }

    template <Major a_major>
    TILEWRIGHT_DEVICE void multiply_any_b(int steps, Sums& acc) {
        p_.w.major == Major::k ? multiply<Order<a_major, Major::k>>(steps, acc)
                               : multiply<Order<a_major, Major::mn>>(steps, acc);
    }

    /// Each run of K is summed alone, and then scaled and added in fp32. Where it is one stage, as
    /// in mainloop_fp8.cuh the barriers stand where the warpgroup would only wait for its wgmmas.
    TILEWRIGHT_DEVICE void multiply_promoting(const Place& place, Segment segment,
                                              Accumulator& totals) {
        using O = Order<Major::k, Major::k>;
        constexpr uint32_t run_steps = K::tile.kind.run / depth,
                           scale_steps = promoted_depth / depth;
        constexpr int parts = K::tile.parts(), count = K::held.values() / parts;
        const Factors &x = p_.x.tile_scales, &w = p_.w.tile_scales;
        const int first = segment.begin / scale_steps, w_tile = place.row / promoted_depth;
        const float *x_at = x.address(place.token / promoted_depth, first),
                    *w_at = w.address(w_tile, first);
        // A tile's second part may lie past the last scale.
        const int64_t w_pitch = (w_tile + 1) * promoted_depth < p_.n ? w.row_stride : 0;
        Sums sums = {};
        RingCursor own;
        ring_.wait(cursor_);
#pragma unroll 1
        for (int step = segment.begin; step < segment.end;) {
            const int end = min(int(round_up(step + 1, run_steps)), segment.end),
                      previous = own.stage;
            if constexpr (run_steps == 1) own = cursor_, ring_.advance(cursor_);
#pragma unroll
            for (int part = 0; part < parts; ++part) {
                pin_registers(sums);
                if constexpr (run_steps == 1) issue<O>(sums, own.stage, part, false);
                const float x_scale = load_factor(x.data, x_at);
                const float w_scale = load_factor(w.data, w_at + part * w_pitch);
                if constexpr (run_steps == 1) {
                    if (part == 0) release(previous, step > segment.begin);
                    if (part + 1 == parts) ring_.wait(end < segment.end ? cursor_ : own);
                    wgmma_wait<0>();
                    pin_registers(sums);
                } else {
                    multiply<O>(end - step, sums);
                }
#pragma unroll
                for (int i = 0; i < count; ++i)
                    totals[part * count + i] += sums[i] * (x_scale * w_scale);
                pin_registers(totals);
            }
            step = end;
            if (run_steps == scale_steps || step % scale_steps == 0)
                x_at += x.part_stride, w_at += w.part_stride;
        }
        release(own.stage, run_steps == 1);
    }

    /// Replaces the sums with the product of the next stages.
    template <class O>
    TILEWRIGHT_DEVICE void multiply(int steps, Sums& acc) {
        int previous = 0;
        pin_registers(acc);
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            ring_.wait(cursor_);
            issue<O>(acc, cursor_.stage, 0, step > 0);
            wgmma_wait<1>();
            release(previous, step > 0);
            previous = cursor_.stage;
            ring_.advance(cursor_);
        }
        wgmma_wait<0>();
        pin_registers(acc);
        release(previous);
    }

    /// The parts of a tile share each stage.
    template <class O>
    TILEWRIGHT_DEVICE void issue(Sums& acc, int stage, int part, bool accumulate) const {
        constexpr int a_bytes = K::tile.groups() * box_bytes, atom_depth = K::atom.k,
                      width = K::atom.n;
        const uint64_t a = matrix_descriptor<O::a>(shared_address(shared) + warp_ / 4 * box_bytes);
        const uint64_t b = matrix_descriptor<O::b>(shared_address(shared) + a_bytes);
        const uint32_t offset = stage * (stage_bytes / 16);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < depth; k += atom_depth) {
            wgmma<O::atom>(acc, advance_descriptor<O::a>(a + offset, 0, k),
                           advance_descriptor<O::b>(b + offset, part * width, k),
                           accumulate || k > 0);
        }
        wgmma_commit();
    }

    /// Both producers of a pair write to this CTA's stage.
    TILEWRIGHT_DEVICE void release(int stage, bool wanted = true) const {
        const int lane = threadIdx.x % 32;
        if (wanted & (lane <= p_.paired)) arrive_at(ring_.empty(stage), lane);
    }

    const Params& p_;
    StageRing ring_;
    RingCursor cursor_;
    int warp_;
};

template <class K>
TILEWRIGHT_DEVICE void run_cta(K, const Params& p, StoreToY) {
    constexpr int consumer_warps = K::consumers / 32;
    constexpr int barriers = K::tile.barrier_offset(), stages = K::tile.stages();
    constexpr bool moves_registers = K::tile.groups() > 1;

    const StageRing ring(shared_address(shared) + barriers, stages);
    const int warp = warp_index();
    if (warp == 0 && elect_one()) ring.init(consumer_warps << p.paired);
    if (warp == 0 && places_of<K>(p).has_experts())
        wait_for_prior_kernels(), places_of<K>(p).fill();
    p.paired ? cluster_sync_shared() : __syncthreads();
    launch_dependents();

    if (warp >= consumer_warps) {
        if constexpr (moves_registers) shrink_registers<40>();
        if (warp == consumer_warps && elect_one()) produce<K>(p, ring);
    } else {
        if constexpr (moves_registers) grow_registers<232>();
        constexpr int pitch = K::tile.stage_bytes();
        clear_box_ends<K::consumers>(shared, stages, pitch, p.x_box_rows * int(swizzle), box_bytes);
        Consumer<K>(p, ring, warp).run();
    }
    // No CTA may leave while the other still arrives at its barriers.
    if (p.paired) cluster_sync_shared();
}

}  // namespace tilewright::detail::sm90_gemm
