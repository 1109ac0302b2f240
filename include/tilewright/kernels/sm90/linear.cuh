// Hopper's linear layer, for every M and format. It computes y's transpose, w x^T: only wgmma's A
// operand can come from registers, which is where weights are decoded, and B can be as narrow as 8
// tokens.
//
// One thread fills a ring of stages with x and packed weights (producer.cuh). Warpgroups decode
// half a chunk while the tensor cores multiply the half before it.
#pragma once

#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/slab/decode.cuh"
#include "tilewright/kernels/slab/output.cuh"
#include "tilewright/kernels/sm90/producer.cuh"
#include "tilewright/kernels/split_sum.cuh"

namespace tilewright::detail::sm90 {

template <class K>
class Consumer {
public:
    TILEWRIGHT_DEVICE Consumer(const Params& p, const StageRing& ring, int group)
        : p_(p),
          ring_(ring),
          decoder_(make_decoder<K::order, K::atom.a>(p.w, shared + p.shared.fold_table, consumers)),
          thread_(threadIdx.x % group_threads),
          slab_(group % K::slabs),
          depth_group_(depth_groups == 1 ? 0 : group / K::slabs) {}

    template <class Epilogue>
    TILEWRIGHT_DEVICE void run(const Epilogue& epilogue) {
        const Schedule& schedule = p_.schedule;
        Segments segments(schedule, blockIdx.x);
        Segment segment;
        Place place;
        Sums sums;
        if constexpr (K::clustered) {
            K::next(p_, segments, segment, place);
            wait_for_prior_kernels();
            const Output output = multiply_segment(segment, place, sums);
            finish_in_cluster(sums, output, epilogue);
        } else {
            while (K::next(p_, segments, segment, place)) {
                const bool is_split = segment.end - segment.begin < schedule.steps;
                const WorkspaceSum<consumers> total(schedule, segment.tile, p_.workspace);
                wait_for_prior_kernels();
                if (is_split) total.prepare();
                const Output output = multiply_segment(segment, place, sums);
                if (!is_split || total.finish(sums)) output.store(p_, epilogue, sums);
            }
            if (!K::is_grouped(p_)) return;
            const auto tiles = K::expert_tiles(p_);
            clear_other_rows(p_, tiles.first_token(), tiles.end_token(), consumers);
        }
    }

private:
    static constexpr int consumers = K::tile.consumers(), depth_groups = K::tile.depth_groups;
    static constexpr int chunks = K::tile.group_chunks(), step_depth = K::order.step_depth();
    using Decoder = decltype(make_decoder<K::order, K::atom.a>(Weights{}, nullptr, 0));
    using Output = SlabOutput<K::atom, K::scales_x>;
    using Sums = CRegisters<K::atom>;

    TILEWRIGHT_DEVICE Output multiply_segment(const Segment& segment, const Place& place,
                                              Sums& sums) {
        const int slab = place.first_slab + slab_;
        Output::prefetch(p_, place.tokens, slab, thread_);
#pragma unroll
        for (float& sum : sums) sum = 0;
        const int steps = warp_uniform(segment.end - segment.begin);
        if constexpr (K::tile.pairing.promotes) {
            multiply_promoting(steps, sums);
        } else {
            multiply(steps, sums);
        }
        return Output(p_, decoder_, place.tokens, slab, thread_);
    }

    /// The tensor cores keep the sums, and never drain between stages.
    TILEWRIGHT_DEVICE void multiply(int steps, Sums& sums) {
        int previous = -1;
        pin_registers(sums);
#pragma unroll 1
        for (int step = 0; step < steps; ++step, ring_.advance(cursor_)) {
            issue_stage(sums, true, [&] {
                if (previous >= 0) release(previous);
            });
            previous = cursor_.stage;
        }
        wgmma_wait<0>();
        pin_registers(sums);
        release(previous);
    }

    /// Each stage is summed alone, and then scaled and added in fp32. Meanwhile the other
    /// warpgroups have the tensor cores.
    TILEWRIGHT_DEVICE void multiply_promoting(int steps, Sums& sums) {
        constexpr bool scales_w = info(K::order.format).scaling == Scaling::tile;
        constexpr int w_scale_at = K::order.code_words();
        Sums part = {};
#pragma unroll 1
        for (int step = 0; step < steps; ++step, ring_.advance(cursor_)) {
            pin_registers(part);
            issue_stage(part, false, [] {});
            // Or ptxas puts the loads below between the wgmmas, which then wait for them.
            __syncwarp();
            const float w_scale = scales_w ? __uint_as_float(own_chunk(0)[w_scale_at]) : 1;
            const auto* x_scales =
                reinterpret_cast<const float*>(weights_stage() + K::x_scales_at) +
                depth_group_ * K::tokens + at<Output::tokens>(thread_, 0);
            float scales[Output::quads][2];
#pragma unroll
            for (int q = 0; q < Output::quads; ++q) {
                float2 own{1, 1};
                if constexpr (K::scales_x)
                    own = *reinterpret_cast<const float2*>(x_scales + q * Output::quad_tokens);
                scales[q][0] = own.x * w_scale;
                scales[q][1] = own.y * w_scale;
            }
            if constexpr (K::scales_x) pin_registers(scales);
            wgmma_wait<0>();
            pin_registers(part);
            __syncwarp();
            release(cursor_.stage);
#pragma unroll
            for (int i = 0; i < 4 * Output::quads; ++i) {
                sums[i] = fmaf(part[i], scales[i / 4][i % 2], sums[i]);
            }
        }
    }

    /// Calls `earlier_done` once the wgmmas of the stage before have finished.
    template <class Then>
    TILEWRIGHT_DEVICE void issue_stage(Sums& sums, bool accumulate, Then earlier_done) {
        const uint32_t first_box = shared_address(shared) + depth_group_ * chunks * K::box_bytes;
        const uint64_t x =
            matrix_descriptor<K::x_boxes>(first_box) + uint32_t(cursor_.stage * (K::x_bytes / 16));
        // Promoting warpgroups issue a chunk at once, so that they take turns on the tensor cores.
        constexpr int halves = K::tile.pairing.promotes ? 2 : 1;
        ring_.wait(cursor_);
#pragma unroll
        for (int c = 0; c < chunks; ++c) {
            decoder_.start(own_chunk(c), thread_);
#pragma unroll
            for (int first = 0; first < 2; first += halves) {
                HalfChunk a[halves];
#pragma unroll
                for (int i = 0; i < halves; ++i)
                    decoder_.decode(own_chunk(c), thread_, first + i, a[i]);
                pin_registers(a);
                wgmma_fence();
#pragma unroll
                for (int i = 0; i < 2 * halves; ++i) {
                    const int k = (2 * first + i) * step_depth;
                    wgmma<K::atom>(sums, a[i / 2][i % 2],
                                   x + advance_descriptor<K::x_boxes>(0, 0, k, c),
                                   accumulate || c + k > 0);
                }
                wgmma_commit();
                if (!accumulate) continue;
                // Frees the registers of the half before.
                wgmma_wait<1>();
                if (c == 0 && first == 0) earlier_done();
            }
        }
    }

    TILEWRIGHT_DEVICE const uint8_t* weights_stage() const {
        return shared + p_.shared.weights + cursor_.stage * K::weight_bytes;
    }
    TILEWRIGHT_DEVICE const uint32_t* own_chunk(int c) const {
        return reinterpret_cast<const uint32_t*>(
            weights_stage() + at<K::stage_weights>(slab_, depth_group_ * chunks) +
            at<K::stage_weights>(0, c));
    }
    TILEWRIGHT_DEVICE void release(int stage) const {
        if (thread_ % 32 == 0) ring_.release(stage);
    }

    /// The block has no other tile, so its partial sums take over the ring's memory.
    template <class Epilogue>
    TILEWRIGHT_DEVICE void finish_in_cluster(const Sums& sums, const Output& output,
                                             const Epilogue& epilogue) const {
        constexpr int quads = Output::quads, part_quads = K::slabs * quads * group_threads;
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
            cluster_rank() * depth_groups + depth_group_, [&](int first, int step, auto& totals) {
                output.store(p_, epilogue, totals, first, step);
            });
        // No block may leave while another still reads it.
        cluster_arrive_relaxed();
        cluster_wait();
    }

    const Params& p_;
    StageRing ring_;
    RingCursor cursor_;
    Decoder decoder_;
    int thread_, slab_, depth_group_;
};

/// `epilogue(token, col, first, second)` gets each pair of columns, unless p.direct is set.
template <class K, class Epilogue>
__global__ __launch_bounds__(K::tile.threads(), K::tile.sm_blocks()) void linear_kernel(
    const __grid_constant__ Params p, const __grid_constant__ Epilogue epilogue) {
    constexpr int consumer_warps = K::tile.consumers() / 32;
    constexpr bool moves_registers = K::tile.moves_registers();

    const StageRing ring(shared_address(shared) + p.shared.barriers, p.stages);
    const int warp = warp_index();
    launch_dependents();
    if (warp == 0 && elect_one()) ring.init(consumer_warps);
    if (warp == 1 && K::is_grouped(p)) {
        wait_for_prior_kernels();
        K::expert_tiles(p).fill(p.experts, p.m);
    }
    __syncthreads();

    if (warp >= consumer_warps) {
        if constexpr (moves_registers) shrink_registers<K::tile.producer_registers()>();
        if (warp == consumer_warps && elect_one()) Producer<K>(p, ring).run();
    } else {
        if constexpr (moves_registers) grow_registers<K::tile.consumer_registers()>();
        Consumer<K>(p, ring, warp / 4).run(epilogue);
    }
}

}  // namespace tilewright::detail::sm90
